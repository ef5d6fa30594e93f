#!/usr/bin/env bash
# Finds out whether the bucket or the loader limits a model's load. Nothing is written to the bucket.
#   examples/bucket_or_loader.sh s3://models/llama3-8b/ [RANKS]
# `ceiling` is a bare fetch of the same bytes; `download` is boto3 followed by safetensors.
set -euo pipefail

headrace bench weights "$1" --ranks "${2:-1}" --repeats 3 --loaders headrace,download,ceiling
