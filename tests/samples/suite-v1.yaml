version: 1
name: sample
repeats: 2
cases:
  - workload: weights
    source: model:tiny
    layers: 1
    sharding: tp-inner
    ranks: 2
    loaders: [headrace, ceiling, {name: unshared, loader: headrace, share: false}]
