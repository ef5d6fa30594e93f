# Sweeps the settings of the peers, to check that the published figures use their best.
name: peers
profile: s3
repeats: 3
runs_per_worker: 3
timeout: 30m
cases:
  - {name: streamer, workload: weights, streamer_concurrency: [8, 4, 16, 32, 64], loaders: [streamer]}
  - {name: crt, workload: weights, ceiling_connections: [256, 16, 64], loaders: [crt]}
  - name: s3connector
    workload: checkpoint
    layers: 1
    ranks: 2
    max_gap_size: [32MiB, 1KiB, 1GiB]
    loaders: [s3connector]
  - {name: torch, workload: ingest, source: "images:2000", workers: [8, 16, 32], loaders: [torch]}
  - {name: dali, workload: ingest, source: "images:2000", workers: [16, 32, 64], loaders: [dali]}
  - {name: ray-data, workload: ingest, source: "images:2000", workers: [2, 1, 4], loaders: [ray-data-uint8]}
