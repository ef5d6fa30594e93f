# The weights and checkpoint figures of docs/performance.md.
name: figures-tensors
source: model:small
ranks: 4
repeats: 5
cases:
  - name: weights
    workload: weights
    sharding: [fsdp, tp-inner]
    repeats: 20
    loaders: [headrace, headrace-torch, ceiling, download, streamer]
  - {name: replicated, workload: weights, sharding: replicated}
  - {name: one-rank, workload: weights, ranks: 1, profile: [loopback, s3], repeats: 20}
  - name: weights-s3
    workload: weights
    profile: s3
    loaders: [headrace, headrace-torch, ceiling, download, streamer]
  - {name: weights-protocols, workload: weights, profile: s3, store: [builtin, builtin-gcs], repeats: 11}
  - {name: stalls, workload: weights, profile: s3, faults: "stall=1%:5s", loaders: [headrace], repeats: 11}
  - {name: tls, workload: weights, tls: true, loaders: [headrace-torch, download]}
  - name: two-hosts
    workload: weights
    sharding: [replicated, tp-inner]
    ranks_per_host: 2
    repeats: 1
    loaders: [headrace-torch]
  - name: jax
    workload: weights
    store: local
    sharding: [fsdp, tp-inner]
    loaders: [headrace-jax, orbax]
  - name: restore
    workload: checkpoint
    layers: 1
    loaders: [headrace, headrace-torch, ceiling, dcp-fsspec, s3connector]
  - name: rows-to-columns
    workload: checkpoint
    layers: 1
    setup_strategy: fsdp-sharded
    strategy: tp-dp-sharded
    sharding: tp-inner
    tp: 4
    dp: 1
    repeats: 3
    loaders: [headrace, headrace-torch, ceiling, dcp-fsspec, s3connector]
  - name: save
    workload: checkpoint
    layers: 1
    operation: save
    loaders: [headrace, headrace-torch, ceiling, dcp-fsspec, s3connector]
  - {name: restore-protocols, workload: checkpoint, layers: 1, profile: s3, store: [builtin, builtin-gcs], repeats: 11}
  - name: ray-restore
    workload: checkpoint
    layers: 1
    launcher: ray
    strategy: [fsdp-sharded, tp-dp-sharded]
    loaders: [headrace-torch, ray-staged]
