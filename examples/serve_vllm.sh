#!/usr/bin/env bash
# Serves a model straight from a bucket on two GPUs, each of which loads only its own half.
# Needs vLLM and Headrace in one environment. Further arguments go to vLLM.
#
#   examples/serve_vllm.sh s3://models/llama3-8b
set -euo pipefail
exec vllm serve "$1" --load-format headrace --tensor-parallel-size 2 "${@:2}"
