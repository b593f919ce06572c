# The best single model that we found for one CPU core and about an hour, extraction included.
#
#   python -m tfscst.fit configs/flickr8k/best.yaml --data FOLDER
#
# docs/results.md has its scores and its time.
extends: ../small.yaml
data: {required: true}
encoder: {preset: "hf://google/siglip2-large-patch16-256", image_size: 256, grid: 8}
stages:
  scst: {epochs: 8, learning_rate: 3e-4, temperature: 0.7, decay: {factor: 0.8, every: 2}}
