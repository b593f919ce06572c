# For few or varied captions: adapts a pretrained captioner.
#
# SmolVLM-256M, adapted to your captions by LoRA. From 1,000 photos, policy gradient follows XE.
#
#   python -m tfscst.fit configs/pretrained.yaml --data PATH
#
# docs/results.md has its scores and times.
decoder: {kind: pretrained, preset: "hf://HuggingFaceTB/SmolVLM-256M-Instruct"}
log_every: 5
least_validation_photos: 200
decoding: {beam: 3}
order: auto
stages:
  xe:
    objective: xe
    # Everyday photos need about two epochs, and unusual ones more.
    epochs: 6
    stop_when_loss_rises: true
    batch_size: 4
    learning_rate: 1e-3
    clip_norm: 1
    scheduled_sampling: {increase: 0}
    average_epochs: 1
    keep_start: true
    validation_beam: 3
    validation_loss_images: 20
  scst:
    objective: policy_gradient
    epochs: 1
    batch_size: 8
    micro_batches: 2
    learning_rate: 2.5e-4
    clip_norm: 1
    baseline: leave_one_out
    samples: 6
    # Samples must be near the beam's caption for what they teach to reach it.
    temperature: 0.5
    scale_advantage: true
    average_epochs: 0.3
    keep_start: true
    validation_beam: 3
    validation_loss_images: 20
