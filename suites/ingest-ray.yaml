# Image ingest under Ray Train, on the cluster at RAY_ADDRESS or on a private Ray. A cluster needs
# a bucket: --store s3://BUCKET/ --set profile=loopback.
name: ingest-ray
workload: ingest
source: images:5000
profile: s3
repeats: 3
runs_per_worker: 3
timeout: 30m
trainer: ray
loaders: [headrace-ray, headrace-torch, ray-data, ray-data-uint8, ray-data-sequential]
format: [s3_url, jpeg, parquet]
cases:
  - name: skip-training
  - {name: training, source: "images:500", consumer: resnet50, model: resnet18, image_size: 64, ranks: 2}
