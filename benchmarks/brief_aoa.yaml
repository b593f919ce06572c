# Five steps of each stage of a small AoA, which also reads the mean feature.
extends: aoa.yaml
data: {path: "builtin:demo", limit: 19}
encoder: {preset: "builtin:random", image_size: 32, grid: 2}
decoder: {units: 16, heads: 2, global_feature: true, max_length: 8}
log_every: 1
stages:
  xe: {epochs: 1, batch_size: 4, learning_rate: 1e-3}
  scst: {epochs: 1, batch_size: 4}
