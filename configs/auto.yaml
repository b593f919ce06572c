# The default: finds out which kind of model suits your data, and trains it.
#
# A short trial chooses between pretrained_500m.yaml and the decoder below. If one of their models
# cannot be had, pretrained.yaml or small.yaml takes its place. docs/training.md describes the trial.
#
#   tfscst fit --data PATH
extends: small.yaml
encoder: {preset: "hf://google/siglip2-base-patch16-224", grid: 7}
