# The image figures of docs/performance.md. Those come from real images: --set source=FOLDER.
name: figures-images
workload: ingest
source: images:3000
repeats: 3
runs_per_worker: 3
timeout: 30m
cases:
  - {name: urls, profile: s3, loaders: [headrace, ceiling, torch]}
  - {name: ray-urls, profile: s3, limit: 1500, trainer: ray, loaders: [headrace-ray, ray-data, ray-data-uint8]}
  - {name: local, store: local, format: jpeg, loaders: [headrace, torch, dali]}
  - {name: deit, store: local, format: jpeg, limit: 1000, transform: deit, loaders: [headrace, torch]}
