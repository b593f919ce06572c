# The best single model that we found for UCM-Captions in 30 minutes on two CPU cores.
#
#   python -m tfscst.fit configs/ucm/best.yaml --data FOLDER
#
# docs/results.md has its scores and its time.
extends: ../small.yaml
data: {required: true}
encoder: {grid: 4}
decoder: {kind: att2in, units: 128, dropout: 0.3}
stages:
  xe: {epochs: 8, patience: null, learning_rate: 4e-3}
  # Formulaic captions make the model sure of its words, so its samples need no sharpening.
  scst: {epochs: 15, patience: null, learning_rate: 6e-4, temperature: 1}
