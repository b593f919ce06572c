"""What one self-critical step has computed, which its further terms and its logs read."""

from typing import NamedTuple

import tensorflow as tf

from tfscst.models.captions import Captions, Scored
from tfscst.models.decoder import Decoder
from tfscst.models.rng import StatelessRng
from tfscst.models.tensors import Batch


class Rewards(NamedTuple):
    """The rewards of a step's captions. Their last axis broadcasts over a caption's positions."""

    of_samples: tf.Tensor
    """[images, samples, 1]"""
    of_baseline: tf.Tensor
    """Those of the captions that the baseline asked for: [images, rows, 1]."""


class Episode(NamedTuple):
    """A batch's samples, with their rewards and their scores."""

    decoder: Decoder
    batch: Batch
    rng: StatelessRng
    samples: Captions
    rewards: Rewards
    advantage: tf.Tensor
    """It broadcasts to [images, samples, positions], and has a gradient for a learned baseline."""
    scored: Scored
