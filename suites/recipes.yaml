# Published transforms, for each CPU second. Measure real images with --set source=FOLDER.
name: recipes
workload: ingest
source: images:2000
store: local
format: jpeg
repeats: 3
runs_per_worker: 3
timeout: 30m
loaders: [headrace, torch, dali]
cases:
  - {name: tar, format: tar, loaders: [headrace, turboloader]}
  - {name: recipes, limit: 1000, transform: [train, eval-bicubic, resnet-v2, deit, clip]}
  - {name: dinov2, transform: dinov2, limit: 600}
