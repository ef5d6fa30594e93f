# Replicas, FSDP and TP restored and saved, and restores into another topology. Pick cases with
# --only 'reshard*'; shrink the state to 1.15 GB with --set layers=1.
name: checkpoint
workload: checkpoint
source: model:small
loaders: [headrace, headrace-torch, ceiling, dcp-fsspec]
cases:
  - name: load
    strategy: [single, ddp, fsdp-full, fsdp-sharded, tp-dp-full, tp-dp-sharded]
  - {name: reshard/4-to-8, setup_ranks: 4, ranks: 8}
  - {name: reshard/8-to-4, setup_ranks: 8, ranks: 4}
  - {name: reshard/tp4-to-tp2, strategy: tp-dp-sharded, setup_tp: 4, setup_dp: 2, tp: 2, dp: 2}
  - name: reshard/rows-to-columns
    setup_strategy: fsdp-sharded
    strategy: tp-dp-sharded
    tp: 4
    dp: 2
  - name: save
    operation: save
    strategy: [single, ddp, fsdp-full, fsdp-sharded, tp-dp-full, tp-dp-sharded]
  - {name: async-save, operation: save, async_save: true}
