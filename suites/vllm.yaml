# vLLM's model filled from a bucket by each of its loaders. It needs an interpreter that has vLLM:
# `make vllm-env`, then HEADRACE_PYTHON=build-vllm/bin/python.
name: vllm
workload: weights
source: model:mistral-7b
layers: 3
profile: s3
sharding: tp
repeats: 3
runs_per_worker: 3
cases:
  - name: tp2
    ranks: 2
    loaders:
      - headrace-vllm
      - vllm
      - vllm-streamer
      - {loader: vllm-streamer, name: vllm-streamer-4-apart, streamer_concurrency: 4, share: false}
      - {loader: vllm-streamer, name: vllm-streamer-32, streamer_concurrency: 32}
      - {loader: vllm-streamer, name: vllm-streamer-32-apart, streamer_concurrency: 32, share: false}
      - ceiling
