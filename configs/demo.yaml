# With no dataset, `fit` lays this over your config and trains on generated scenes.
# `--set` wins over it.
encoder: {preset: "builtin:shapes", image_size: 64, grid: 2}
decoder: {units: 96, dropout: 0, standardize: true}
# Each stage takes the entry of its objective.
objectives:
  xe: {epochs: 7, batch_size: 10, learning_rate: 4e-3, average_epochs: 0.5}
  policy_gradient: {epochs: 8, batch_size: 20, learning_rate: 7e-4, average_epochs: 0.5}
  teacher: {epochs: 8, batch_size: 20, learning_rate: 3e-3}
  transformation: {epochs: 4, batch_size: 20, learning_rate: 1e-3}
  guided_xe: {epochs: 8, batch_size: 20, learning_rate: 3e-3}
  guided_policy_gradient: {epochs: 4, batch_size: 20, learning_rate: 3e-4}
