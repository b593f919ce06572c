# Att2all: the attended feature enters the gates, the cell input and the output layer.
#
#   python -m tfscst.fit configs/att2all.yaml               # the demo
#   python -m tfscst.fit configs/att2all.yaml --data PATH   # your photos
#
# docs/results.md has its scores and times on Flickr8k, and settings for small datasets.
extends: base.yaml
decoder: {kind: att2all}
stages:
  xe: {epochs: 20}
  scst:
    decay: {factor: 0.8, every: 3}
