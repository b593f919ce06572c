# The best single model that we found for UCM-Captions in 30 minutes on two CPU cores.
#
#   python -m tfscst.fit configs/ucm/best.yaml --data FOLDER
#
# docs/results.md has its scores and its time.
extends: ../small.yaml
data: {required: true}
encoder: {preset: "hf://google/siglip-base-patch16-224", grid: 4}
decoder: {kind: updown}
stages:
  xe: {epochs: 12, patience: null, monitor: auto}
  # Formulaic captions make the model sure of its words, so its samples need no sharpening.
  scst: {epochs: 15, patience: null, learning_rate: 3e-4, temperature: 1, average_epochs: 2}
