# A small FC student on Flickr8k, on which the default λ of each stage was chosen.
# docs/results.md has the commands and the scores.
extends: fc_hsg
data: {required: true}
decoder: {units: 128, dropout: 0.3, max_length: 16}
stages:
  teacher: {epochs: 16, learning_rate: 2e-3, decay: {factor: 1}}
  transformation: {epochs: 6}
  xe: {epochs: 5, learning_rate: 1e-3, decay: {factor: 0.7, every: 1}}
  scst: {epochs: 2, batch_size: 20, learning_rate: 1e-4, temperature: 0.5}
