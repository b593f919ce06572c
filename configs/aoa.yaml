# For trying AoA, an LSTM with gated multi-head attention, from a few thousand photos.
#
# Attention on Attention (Huang et al. 2019), narrower and with fewer refining layers than theirs.
#
#   python -m tfscst.fit configs/aoa.yaml --data PATH
extends: small.yaml
decoder: {kind: aoa, encoder_layers: 1, heads: 8}
