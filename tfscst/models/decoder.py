"""The decoder interface. Teacher forcing, sampling and search are each written once against it.

Each image has several rows (captions, samples or beams), so states are [images, rows, ...] and
an image's features are never copied for its rows.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import keras
import tensorflow as tf

from tfscst.models.standardizer import Standardizer

Nest = Any
"""A tensor, or tuples and dictionaries of tensors."""


class Features(NamedTuple):
    mean: tf.Tensor
    """[images, size]"""
    regions: tf.Tensor | None
    """[images, regions, size], if the decoder `attends`."""
    mask: tf.Tensor | None
    """[images, regions], false for padding."""


class Step(NamedTuple):
    state: Nest
    """What the next step takes: tensors [images, rows, ...]."""
    output: Nest
    """What `logits` takes: tensors [images, rows, ...]."""
    hidden: tf.Tensor
    """The hidden states, side by side, for losses on them: [images, rows, n]."""
    attention: tf.Tensor | None = None
    """[images, rows, regions], if the decoder `attends`."""


class Decoder(keras.Model):
    """Subclasses make and `build` their layers in `__init__`, and write the five methods below.

    Args:
        words: the size of the vocabulary, with its special tokens.
        feature_size: the size of an image's or a region's feature.
        locations: the number of regions if they form a fixed grid, else None.
        units: the size of the hidden state.
        dropout: the rate of the masks that `logits` is given in training.
    """

    attends = False
    """Whether the decoder reads regions. If not, they are never loaded."""

    def __init__(
        self,
        words: int,
        feature_size: int,
        locations: int | None = None,
        units: int = 512,
        dropout: float = 0.5,
    ) -> None:
        super().__init__()
        self.words, self.feature_size, self.locations = words, feature_size, locations
        self.units, self.dropout = units, dropout
        self.standardize_mean = Standardizer(feature_size)
        self.standardize_regions = Standardizer(feature_size)
        self.built = True

    def prepare(self, features: Features) -> Nest:
        """Computes, once, all that the steps need of the images: tensors [images, ...]."""
        raise NotImplementedError

    def embed(self, words: tf.Tensor) -> tf.Tensor:
        """Maps ids [...] to step inputs [..., n]. Do here all that depends on the word alone."""
        raise NotImplementedError

    def start(self, image: Nest, hidden: tf.Tensor) -> Nest:
        """Returns the state that reads BOS, from `hidden` [images, 1, units]: usually zeros."""
        raise NotImplementedError

    def step(self, image: Nest, state: Nest, word: tf.Tensor) -> Step:
        """Reads one embedded word [images, rows, n]. It must draw no random numbers."""
        raise NotImplementedError

    def logits(self, output: Nest, keep: tf.Tensor) -> tf.Tensor:
        """Maps `Step.output`, with any leading axes, to [..., words].

        `keep` is the scaled dropout mask [..., units] for the hidden state, or 1.
        """
        raise NotImplementedError

    def begin(
        self, batch: Mapping[str, tf.Tensor], hidden: tf.Tensor | None = None
    ) -> tuple[Nest, Nest]:
        """Returns the prepared images of a batch, and their state before BOS (one row each)."""
        mean = self.standardize_mean(tf.cast(batch["mean"], tf.float32))
        regions = mask = None
        if self.attends:
            regions = self.standardize_regions(tf.cast(batch["regions"], tf.float32))
            most = regions.shape[1]
            count = batch.get("region_count", tf.fill(tf.shape(mean)[:1], most))
            mask = tf.sequence_mask(count, most)
        image = self.prepare(Features(mean, regions, mask))
        if hidden is None:
            hidden = tf.zeros([tf.shape(mean)[0], 1, self.units])
        return image, self.start(image, hidden)
