# For few or varied captions: a larger pretrained captioner, which scores higher and trains slower.
#
#   python -m tfscst.fit configs/pretrained_500m.yaml --data PATH
#
# docs/results.md compares it with pretrained.yaml.
extends: pretrained.yaml
decoder: {preset: "hf://HuggingFaceTB/SmolVLM-500M-Instruct"}
