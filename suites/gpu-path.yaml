# The path that GPUs take, measured on a CPU: converting, or `staged`, forces it. The `dilated` cases
# need 20 GB of memory. Pick cases with --only 'latency/*'.
name: gpu-path
workload: weights
source: model:mistral-7b
repeats: 5
runs_per_worker: 5
cases:
  # What 30 ms to the store cost, for 1.8 GB.
  - &latency
    name: latency/one-rank
    layers: 3
    profile: [loopback, s3]
    loaders: [headrace-torch]
  - {<<: *latency, name: latency/one-rank-converting, dtype: float16}
  - &two-ranks {<<: *latency, name: latency/two-ranks, ranks: 2, sharding: replicated}
  - {<<: *two-ranks, name: latency/two-ranks-converting, dtype: float16}
  - {<<: *two-ranks, name: latency/two-hosts-converting, dtype: float16, ranks_per_host: 1}
  - <<: *latency
    name: latency/save
    workload: checkpoint
    source: model:small
    operation: save
    strategy: single
    staged: true

  # 4 GB on a link that stands for 100 Gbit/s.
  - &dilated
    name: dilated/load
    layers: 8
    ranks: 4
    profile: s3-dilated
    staged: true
    sharding: [fsdp, tp, replicated]
    loaders: [headrace-torch, ceiling]
  - {<<: *dilated, name: dilated/save, workload: checkpoint, operation: save, layers: 2, sharding: tp}
  - <<: *dilated
    name: dilated/stalls
    sharding: fsdp
    faults: ["stall=0%:50s", "stall=1%:50s"]
    loaders: [headrace-torch]

  # Shared reads, where the copies and not the link are the limit.
  - {name: shared/tp-inner, layers: 3, ranks: 4, sharding: tp-inner, repeats: 10}
  - name: shared/rows-to-columns
    workload: checkpoint
    source: model:small
    layers: 3
    setup_strategy: fsdp-sharded
    strategy: tp-dp-sharded
    sharding: tp-inner
    tp: 4
    dp: 1
    repeats: 10

  - name: streamer
    layers: 3
    profile: s3
    staged: true
    loaders:
      - headrace-torch
      - streamer
      - {name: streamer-4, loader: streamer, streamer_concurrency: 4}
