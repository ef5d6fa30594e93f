# Every named sharding of one model, with Headrace beside its peers.
name: shardings
cases:
  - workload: weights
    source: model:small
    sharding: [replicated, fsdp, tp-inner, tp]
    ranks: 4
    loaders: [headrace, headrace-torch, ceiling, download]
