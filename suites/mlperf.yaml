# The models and topologies of MLPerf Storage's checkpoint workload, at 14 bytes a parameter. Beyond
# 8B, this machine is one host of the job. Each case needs 90 to 130 GB; see them with --dry-run.
name: mlperf
workload: checkpoint
precision: mixed
ranks: 8
repeats: 3
loaders: [headrace, headrace-torch, ceiling, dcp-fsspec]
cases:
  - {name: 8b, source: "model:llama3-8b", operation: [load, save]}
  - {name: 70b, source: "model:llama3-70b", job_ranks: 64, strategy: tp-dp-sharded, tp: 8, dp: 8}
  - {name: 405b, source: "model:llama3-405b", job_ranks: 512, host: 2, strategy: pp, tp: 8, pp: 32, dp: 2}
  - {name: 1t, source: "model:mlperf-1t", job_ranks: 1024, host: 2, strategy: pp, tp: 8, pp: 64, dp: 2}
