# The image figures of docs/performance.md. Those come from real images: --set source=FOLDER.
name: figures-images
workload: ingest
source: images:6000
repeats: 3
timeout: 30m
cases:
  - {name: local, store: local, format: jpeg, loaders: [headrace, torch, dali]}
  - {name: local-tar, store: local, format: tar, loaders: [headrace, turboloader]}
  - {name: recipes, store: local, format: jpeg, limit: 2000, transform: [eval-bicubic, resnet-v2, deit, dinov2, clip], loaders: [headrace, torch, dali]}
  - {name: urls, profile: s3, loaders: [headrace, ceiling, torch]}
  - {name: parquet, profile: s3, format: parquet, loaders: [headrace]}
  - {name: urls-gcs, profile: s3, store: builtin-gcs, loaders: [headrace]}
  - {name: stalls, profile: s3, faults: "stall=1%:5s", loaders: [headrace]}
  - {name: ray-urls, profile: s3, trainer: ray, loaders: [headrace-ray, headrace-torch, ray-data]}
  # Only the arms of one case take turns, so the formats do it here: each comes first, second and last.
  - {name: ray-formats-1, profile: s3, trainer: ray, format: [s3_url, jpeg, parquet], loaders: [headrace-ray]}
  - {name: ray-formats-2, profile: s3, trainer: ray, format: [jpeg, parquet, s3_url], loaders: [headrace-ray]}
  - {name: ray-formats-3, profile: s3, trainer: ray, format: [parquet, s3_url, jpeg], loaders: [headrace-ray]}
