# For large datasets: the paper's best model, with its schedules for COCO.
#
# Att2all: the attended feature enters the gates, the cell input and the output layer.
#
#   python -m tfscst.fit configs/att2all.yaml               # the demo
#   python -m tfscst.fit configs/att2all.yaml --data PATH   # your photos
#
# The schedules are the paper's, for COCO. With a few thousand photos, use small.yaml.
extends: base.yaml
decoder: {kind: att2all}
stages:
  xe: {epochs: 20}
  scst:
    decay: {factor: 0.8, every: 3}
