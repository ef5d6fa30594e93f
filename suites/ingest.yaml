# Image ingest, Headrace beside its peers. Measure real images with --set source=FOLDER.
name: ingest
workload: ingest
source: images:5000
repeats: 3
runs_per_worker: 3
loaders: [headrace, headrace-torch, ceiling, torch, dali]
cases:
  - {name: local, store: local, format: jpeg}
  - {name: s3, profile: s3, format: [s3_url, parquet, tar]}
  # Can the loader keep one H100 busy on ResNet-50?
  - {name: accelerator, profile: s3, consumer: sleep}
  - name: training
    source: images:500
    consumer: resnet50
    model: resnet18
    image_size: 64
    ranks: 2
    loaders: [headrace-torch, torch]
