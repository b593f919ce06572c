# A small Att2in, on which the study `baselines` varies the policy-gradient stage.
extends: small
encoder: {grid: 4}
decoder: {kind: att2in, units: 128, dropout: 0.3}
stages:
  xe: {epochs: 8, patience: null, learning_rate: 4e-3}
  scst: {epochs: 3, patience: null, variance_batches: 10}
