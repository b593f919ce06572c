# A small Att2in, on which the study `baselines` varies the policy-gradient stage.
extends: small
encoder: {grid: 4}
decoder: {kind: att2in, units: 128, dropout: 0.3}
stages:
  xe: {epochs: 8, patience: null, learning_rate: 4e-3, monitor: auto}
  scst:
    epochs: 3
    patience: null
    learning_rate: 2e-4
    temperature: 0.6
    average_epochs: 1
    variance_batches: 10
