# A first look, on the built-in store. It needs no Python and no cloud account.
name: quick
repeats: 3
runs_per_worker: 3
cases:
  - name: weights
    workload: weights
    source: model:small
    sharding: [fsdp, tp-inner]
    ranks: 4
  - name: reshard
    workload: checkpoint
    source: model:small
    layers: 1
    setup_strategy: fsdp-sharded
    strategy: tp-dp-sharded
    ranks: 4
  - name: images
    workload: ingest
    source: images:1000
    profile: s3
