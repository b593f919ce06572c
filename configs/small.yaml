# For a few hundred to a few thousand photos with formulaic captions.
#
# A narrower Att2all. Each stage stops when it gains no more.
#
#   python -m tfscst.fit configs/small.yaml --data PATH
#
# docs/results.md gives the reasons for these settings.
extends: att2all.yaml
data: {min_word_count: auto}
least_validation_photos: 200
# With features at full scale, Att2all's path from the image to the output overfits few photos.
decoder: {units: 256, feature_scale: 0.25, max_length: auto}
stages:
  xe:
    epochs: 40
    # CIDEr goes on creeping up while the decoder memorises, which leaves policy gradient no errors to learn from.
    monitor: loss
    patience: 2
    # From few captions, the loss may rise before the decoder can write a sentence.
    least_steps: 150
    learning_rate: 2e-3
    decay: {factor: 1}
    scheduled_sampling: {increase: 0}
    average_epochs: 1
    validation_loss_images: 100
  scst:
    epochs: 20
    patience: 6
    batch_size: 20
    learning_rate: 5e-4
    decay: {factor: 1}
    baseline: leave_one_out
    temperature: 0.8
    average_epochs: 2
    validation_loss_images: 100
