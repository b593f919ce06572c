# The best single model that we found for UCM-Captions. `auto` chooses it too, after its trial.
#
#   python -m tfscst.fit configs/ucm/best.yaml --data FOLDER
#
# docs/results.md has its scores.
extends: ../small.yaml
data: {required: true}
encoder: {preset: "hf://google/siglip2-base-patch16-224", grid: 7}
