"""The interface between the training step and the loss that it minimises."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import keras
import tensorflow as tf

from tfscst.models.decoder import Decoder
from tfscst.models.rng import StatelessRng
from tfscst.models.tensors import Batch, Nest


class Mean(NamedTuple):
    """A mean that is kept as two sums, so that replicas can be added before dividing."""

    total: tf.Tensor
    count: tf.Tensor

    @classmethod
    def of(cls, values: tf.Tensor, weights: tf.Tensor) -> "Mean":
        """Returns the weighted mean of `values`. The two tensors broadcast against each other."""
        weighted = values * weights
        return cls(tf.reduce_sum(weighted), tf.reduce_sum(tf.ones_like(weighted) * weights))


Means = dict[str, Mean]


class Term(NamedTuple):
    """What a method such as HSG or MIXER adds to an objective."""

    losses: tf.Tensor
    """Its loss, [images, rows, ...], which is summed over all axes."""
    logs: Mapping[str, Mean] = {}


class Objective(ABC):
    """Computes a batch's loss, and the figures to log beside it."""

    logged: tuple[str, ...]
    """The names of the means that `__call__` returns. `loss` is the one that is minimised."""
    needs_host = False
    """Whether each step must be split, to run `host_work` in Python between two compiled parts."""
    updates = 1
    """How many updates are made on each result of `host_work`."""

    @property
    def weights(self) -> dict[str, keras.Variable]:
        """The objective's own weights by name, which are trained with the decoder's."""
        return {}

    @property
    def frozen_weights(self) -> dict[str, keras.Variable]:
        """The objective's weights that are never trained, but that a checkpoint must hold."""
        return {}

    def build(self, decoder: Decoder) -> None:  # noqa: B027
        """Makes `weights`."""

    def for_host(self, decoder: Decoder, batch: Batch, rng: StatelessRng) -> Nest:
        """Returns the tensors [images, ...] that `host_work` takes. This part is compiled."""
        raise NotImplementedError

    def host_work(self, prepared: Nest, batch: Batch) -> Batch:
        """Runs eagerly on the result of `for_host`, and returns the batch for `__call__`."""
        raise NotImplementedError

    @abstractmethod
    def __call__(self, decoder: Decoder, batch: Batch, rng: StatelessRng) -> Means:
        """Returns a mean for each name in `logged`. Images count by `batch["weight"]`."""


def image_weights(batch: Batch) -> tf.Tensor:
    """Returns how much each image counts, as [images, 1, 1], to multiply its tokens by."""
    return batch["weight"][:, None, None]


def sum_terms(terms: Sequence[Term], batch: Batch, count: tf.Tensor) -> Means:
    """Returns the terms' logs, and as `loss` the sum of their losses, to be divided by `count`."""
    by_image = [tf.reduce_sum(term.losses, range(1, term.losses.shape.rank)) for term in terms]
    logs = {name: mean for term in terms for name, mean in term.logs.items()}
    return {"loss": Mean(tf.reduce_sum(tf.add_n(by_image) * batch["weight"]), count), **logs}
