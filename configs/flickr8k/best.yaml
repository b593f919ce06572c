# The best single model that we found for two CPU cores and 90 minutes, extraction included.
# docs/results.md has its scores and its time.
#
#   python -m tfscst.fit configs/flickr8k/best.yaml --data FOLDER
extends: ../small.yaml
data: {required: true}
decoder: {units: 512, feature_scale: 1}
stages:
  xe: {epochs: 5, learning_rate: 1e-3}
  scst: {epochs: 8, learning_rate: 1e-4}
