decoder: {kind: pretrained}
order: [xe]
stages:
  xe:
    objective: xe
    epochs: 3
    batch_size: 4
    learning_rate: 3e-4
    clip_norm: 1
    scheduled_sampling: {increase: 0}
    keep_start: true
    validation_loss_images: 40
  scst:
    objective: policy_gradient
    epochs: 2
    batch_size: 8
    learning_rate: 1e-4
    clip_norm: 1
    baseline: leave_one_out
    samples: 4
    temperature: 0.6
    keep_start: true
    validation_loss_images: 40
