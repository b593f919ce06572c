"""The interface between the training step and its loss, and the values that pass between them.

Per-token tensors are [images, rows, positions], where a row is one caption of an image.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import keras
import tensorflow as tf

from tfscst.models.captions import Captions, Scored
from tfscst.models.decoder import Decoder
from tfscst.models.randomness import StatelessRng
from tfscst.models.tensors import Batch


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
    """One part of a loss, such as what HSG or MIXER adds."""

    losses: tf.Tensor
    """[images, rows, ...], which is summed over all axes."""
    logs: Mapping[str, Mean] = {}


class Rewards(NamedTuple):
    """The rewards of a step's captions. Their last axis broadcasts over a caption's positions."""

    of_samples: tf.Tensor
    """[images, samples, 1]"""
    of_baseline: tf.Tensor
    """Those of the captions that the baseline asked for: [images, rows, 1]."""
    by_term: Mapping[str, tf.Tensor]
    """If the reward is a `WeightedSum`, each term's unweighted part of `of_samples`."""


class DrawnCaptions(NamedTuple):
    """Captions that were generated and rewarded before the step that learns from them.

    Every tensor's first axis is the images, so that they divide into micro-batches.
    """

    ids: tf.Tensor
    """The samples' ids. The next three fields are as in their `Captions`."""
    mask: tf.Tensor
    sampled_mask: tf.Tensor
    hidden: tf.Tensor
    baseline_ids: tf.Tensor
    rng_step: tf.Tensor
    """The optimizer's step count when they were drawn, which decides their dropout: [images]."""
    log_probs: tf.Tensor | None = None
    """Each token's log probability at that time, if PPO needs it."""
    rewards: Rewards | None = None
    """Set by `Objective.with_rewards`."""


class StepInput(NamedTuple):
    """What an objective computes its loss from."""

    decoder: Decoder
    batch: Batch
    rng: StatelessRng
    drawn: DrawnCaptions | None = None
    """Given if the objective `needs_host`."""

    @property
    def image_weights(self) -> tf.Tensor:
        """How much each image counts, as [images, 1, 1], to multiply its tokens by."""
        return self.batch["weight"][:, None, None]


class Episode(NamedTuple):
    """What one self-critical step has computed, which its further terms and its logs read."""

    step: StepInput
    samples: Captions
    rewards: Rewards
    advantage: tf.Tensor
    """It broadcasts to [images, samples, positions], and has a gradient for a learned baseline."""
    scored: Scored


class Objective(ABC):
    """Computes a batch's loss, and the figures to log beside it."""

    logged: tuple[str, ...]
    """The names of the means that `__call__` returns. `loss` is the one that is minimised."""
    needs_host = False
    """Whether each step has three parts: `draw`, `with_rewards` in Python, and `__call__`."""
    updates = 1
    """How many updates are made on each batch."""

    @property
    def weights(self) -> dict[str, keras.Variable]:
        """The objective's own weights by name, which are trained with the decoder's."""
        return {}

    @property
    def frozen_weights(self) -> dict[str, keras.Variable]:
        """The objective's weights that are never trained, but that a checkpoint must hold."""
        return {}

    def build(self, decoder: Decoder) -> None:  # noqa: B027
        """Makes `weights` and `frozen_weights`."""

    def draw(self, step: StepInput) -> DrawnCaptions:
        """Generates a step's captions. This part is compiled."""
        raise NotImplementedError

    def with_rewards(self, drawn: DrawnCaptions, batch: Batch) -> DrawnCaptions:
        """Rewards them. This part runs eagerly."""
        raise NotImplementedError

    @abstractmethod
    def __call__(self, step: StepInput) -> Means:
        """Returns a mean for each name in `logged`. Images count by `batch["weight"]`."""


def sum_terms(terms: Sequence[Term], batch: Batch, count: tf.Tensor) -> Means:
    """Returns the terms' logs, and as `loss` the sum of their losses, to be divided by `count`."""
    by_image = [tf.reduce_sum(term.losses, range(1, term.losses.shape.rank)) for term in terms]
    means = {"loss": Mean(tf.reduce_sum(tf.add_n(by_image) * batch["weight"]), count)}
    for term in terms:
        means.update(term.logs)
    return means
