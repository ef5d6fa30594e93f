# The figures of the whole loop in docs/performance.md.
name: figures-train
workload: train
source: images:1024
saves: 2
repeats: 5
runs_per_worker: 5
loaders: [headrace, torch, s3connector]
cases:
  - {name: loop}
  # So slow an accelerator that a DataLoader keeps up on two cores, which leaves the checkpoints.
  - {name: loop-slow, accelerator_rate: 100}
