# For trying a Transformer in place of an LSTM, from a few thousand photos.
#
# A Transformer (Vaswani et al. 2017) over the image's regions.
#
#   python -m tfscst.fit configs/transformer.yaml --data PATH
extends: base.yaml
decoder: {kind: transformer, units: 256, layers: 3, encoder_layers: 1, heads: 8, dropout: 0.2}
stages:
  xe:
    epochs: 8
    learning_rate: 1e-3
    warmup_steps: 200
    schedule: cosine
    weight_decay: 0.1
    clip_norm: 1
    label_smoothing: 0.1
    scheduled_sampling: {increase: 0}
    average_epochs: 1
  scst:
    epochs: 5
    batch_size: 20
    learning_rate: 5e-5
    clip_norm: 1
    temperature: 0.6
    average_epochs: 1
