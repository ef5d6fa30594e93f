#!/bin/sh
# Turns a training checkpoint into a folder that transformers reads, without Python.
#   examples/export_checkpoint.sh s3://runs/step-900 s3://models/llama3-8b s3://models/tuned
# The checkpoint holds the model's state under "model"; the second folder is the one it began from.
set -e
headrace cp "$2" "$3" --include '*.json' --exclude '*.index.json'
headrace convert "$1" "$3" --keys model --strip-prefix model --dtype bfloat16 --max-shard-size 5GB
