# Hybrid, pipeline and expert parallelism in mixed precision, and restores from one into another.
# The state is 3.45 GB; --set source=model:tiny-moe makes it 35 MB.
name: parallelism
workload: checkpoint
source: model:small-moe
layers: 2
precision: mixed
ranks: 4
loaders: [headrace, headrace-torch, ceiling, dcp-fsspec]
cases:
  - {name: hsdp, operation: [load, save], strategy: hsdp}
  - {name: pp, operation: [load, save], strategy: pp, ranks: 2}
  - {name: pp-fsdp, operation: [load, save], strategy: pp, pp: 2, dp: 2}
  - {name: ep, operation: [load, save], strategy: ep, ep: 4}
  - {name: ep-fsdp, operation: [load, save], strategy: ep, ep: 2, dp: 2}
  - {name: reshard/fsdp-to-hsdp, setup_strategy: fsdp-sharded, strategy: hsdp}
  - {name: reshard/hsdp-to-pp, setup_strategy: hsdp, strategy: pp}
  - {name: reshard/pp-to-ep, setup_strategy: pp, strategy: ep}
  - {name: reshard/ep-to-fsdp, setup_strategy: ep, strategy: fsdp-sharded}
  - {name: reshard/ep4-to-ep2, strategy: ep, setup_ep: 4, ep: 2}
