#!/usr/bin/env bash
# Fails if a change makes a loader of your own more than 10% slower, or wrong.
#   examples/gate_in_ci.sh OLD.py NEW.py [SOURCE]
# Each file defines load(url, slices), as my_loader.py does. In CI, get the old one with
#   git show origin/main:my_loader.py > old_loader.py
set -euo pipefail
out=results/gate

headrace bench weights "${3:-model:small}" --store local --repeats 15 --out $out --loaders ceiling \
  --arm "{name: old, function: '$1:load'}" --arm "{name: new, function: '$2:load'}"
headrace compare $out --arms old,new --fail-on-regression 10
