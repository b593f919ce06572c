# Two steps of each stage of the pretrained captioner.
extends: pretrained.yaml
data: {path: "builtin:demo", limit: 7}
decoder: {max_length: 12}
log_every: 1
order: [xe, scst]
stages:
  xe: {epochs: 1, batch_size: 4, keep_start: false}
  scst: {epochs: 1, batch_size: 4, samples: 3, keep_start: false}
