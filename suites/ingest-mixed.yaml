# CPU-only nodes fetch and decode for the training nodes. Without RAY_ADDRESS the nodes are real Ray
# nodes on this machine, with mock GPUs. examples/ray has cluster files for a cloud.
name: ingest-mixed
workload: ingest
source: images:5000
ranks: 2
repeats: 3
runs_per_worker: 3
timeout: 30m
consumer: sleep
loaders: [headrace-ray, ray-data]
cases:
  - {name: fixed, nodes: mixed}
  - {name: autoscaling, nodes: autoscaling}
