# For a quick baseline without attention.
#
# FC: the image's mean feature is the LSTM's first input.
#
#   python -m tfscst.fit configs/fc.yaml --data PATH
extends: base.yaml
decoder: {kind: fc}
