# For comparing with the paper's simpler attention model.
#
# Att2in: the attended feature enters the LSTM's cell input.
#
#   python -m tfscst.fit configs/att2in.yaml --data PATH
extends: base.yaml
decoder: {kind: att2in}
