# The weights and checkpoint figures of docs/performance.md: 30 ms from the store and on the path
# that GPUs take, which is what users get, and on loopback as the second case.
name: figures-tensors
source: model:small
profile: s3
staged: true
repeats: 3
runs_per_worker: 3
cases:
  # One rank, since on more the streamer would broadcast over gloo, where its users have NCCL.
  - name: weights
    workload: weights
    repeats: 9
    loaders:
      - headrace-torch
      - ceiling
      - download
      - streamer
      - {name: streamer-4, loader: streamer, streamer_concurrency: 4}  # The best of the suite `peers`.
  - {name: weights-loopback, workload: weights, profile: loopback, loaders: [headrace-torch, ceiling, download, streamer]}
  - {name: tls, workload: weights, tls: true, loaders: [headrace-torch, ceiling, crt]}
  - {name: four-ranks, workload: weights, ranks: 4, sharding: tp, loaders: [headrace-torch, ceiling, download]}
  - name: transformers
    workload: weights
    source: model:mistral-7b
    layers: 3
    sharding: replicated
    staged: [true, false]
    loaders: [headrace-transformers, transformers]
  - {name: jax, workload: weights, ranks: 2, store: local, profile: loopback, staged: false, loaders: [headrace-jax, orbax]}
  - &checkpoint
    name: restore
    workload: checkpoint
    layers: 1
    ranks: 2
    profile: [s3, loopback]
    loaders: [headrace-torch, ceiling, dcp-fsspec, s3connector]
  - <<: *checkpoint
    name: rows-to-columns
    profile: s3
    setup_strategy: fsdp-sharded
    strategy: tp-dp-sharded
    sharding: tp-inner
  - {<<: *checkpoint, name: save, profile: s3, operation: save}
