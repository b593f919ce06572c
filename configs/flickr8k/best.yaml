# The best single model that we found for two CPU cores and two hours, extraction included.
#
#   python -m tfscst.fit configs/flickr8k/best.yaml --data FOLDER
#
# docs/results.md has its scores and its time.
extends: ../small.yaml
data: {required: true}
encoder: {preset: "hf://google/siglip-base-patch16-224", grid: 7}
decoder: {units: 512}
stages:
  xe: {epochs: 6, patience: 4, monitor: auto, learning_rate: 1e-3}
  scst: {epochs: 12, patience: 3, learning_rate: 1e-4, temperature: 0.6, average_epochs: 1}
