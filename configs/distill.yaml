# For a few captions and many photos: a fast decoder learns from a slow model's captions.
#
# The labeller captions the unlabelled photos. Without one, `auto` is trained first.
#
#   tfscst fit distill --data PATH --unlabelled FOLDER --set labeller=RUN
extends: auto.yaml
unlabelled: []
stages:
  # The loss on people's captions rises as the decoder takes up the labeller's style.
  xe: {monitor: CIDEr, patience: 4}
