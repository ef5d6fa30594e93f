# Every model tier, cut by rows and by columns. Pick tiers with --only 'gpt2*'; shrink one to fit
# the machine with --set layers=N.
name: weights
workload: weights
sharding: [fsdp, tp-inner]
timeout: 1h
cases:
  - {source: "model:tiny", ranks: 2}
  - {source: "model:small", ranks: 4}
  - {source: "model:gpt2", ranks: 8}
  - {source: "model:mistral-7b", ranks: 8}
  - {source: "model:llama3-8b", ranks: 8}
  - {source: "model:mixtral-8x7b", ranks: 16, ranks_per_host: 8}
  - {source: "model:llama3-70b", ranks: 128, ranks_per_host: 8}
  - {source: "model:llama3-405b", ranks: 256, ranks_per_host: 8}
  - {source: "model:deepseek-v3", ranks: 256, ranks_per_host: 8}
