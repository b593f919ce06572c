# For comparing with Up-Down, a larger and slower attention model.
#
# Up-Down (Anderson et al. 2018): an attention LSTM under a language LSTM.
#
#   python -m tfscst.fit configs/updown.yaml --data PATH
#
# Its sizes, schedules and grid features are those of base.yaml, not that paper's.
extends: base.yaml
decoder: {kind: updown}
