# A small Up-Down with HSG, on which the study `guidance` varies λ.
extends: flickr8k/hsg
encoder: {grid: 4}
decoder: {kind: updown, feature_scale: 0.25}
stages:
  teacher: {epochs: 6, validation_loss_images: 300}
  transformation: {epochs: 2}
  xe: {epochs: 3, validation_loss_images: 200}
  scst:
    epochs: 3
    learning_rate: 2e-4
    baseline: leave_one_out
    temperature: 0.6
    centre_penalty: true
    validation_loss_images: 200
