# A worker of Ray Train is killed in mid-epoch. A run counts only if, once the loader has resumed
# from its checkpoint, no sample was lost or repeated.
name: ingest-recovery
workload: ingest
source: images:5000
ranks: 2
repeats: 3
runs_per_worker: 3
consumer: sleep
trainer: ray
kill_at: 0.55
loaders: [headrace-torch]
cases:
  - format: [s3_url, tar]
