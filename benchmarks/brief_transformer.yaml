# Five steps of each stage of a small Transformer, on features from the default encoder.
extends: transformer.yaml
data: {path: "builtin:demo", limit: 19}
decoder: {units: 16, layers: 1, heads: 2, max_length: 8}
log_every: 1
stages:
  xe: {epochs: 1, batch_size: 4, warmup_steps: 2}
  scst: {epochs: 1, batch_size: 4}
