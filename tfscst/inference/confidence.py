"""How far to trust a caption, and whether its photo is unlike the training photos.

docs/confidence.md defines both, and says how well they work. They are tensor code, so that
validation, `caption` and exports all compute the same.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import tensorflow as tf

from tfscst.models.captions import Captions
from tfscst.models.tensors import Batch
from tfscst.runs.state import Calibration
from tfscst.runs.summary import FAMILIAR_SHARE, TrainingSummary, cluster_centres

_FAMILIAR_VALIDATION_SHARE = 0.96
_MIN_THRESHOLD = 1e-3  # more than float16's rounding of a distance
_UNFAMILIAR_PENALTY = 20.0  # the fall in the logit at twice the threshold
_BAD_SHARE_OF_MEAN = 0.5
# A Gaussian prior on the weights of the mean log probability and the distance, and on the bias.
_PRIOR_MEANS = np.array([3.0, -2.0, 0.0])
_PRIOR_DEVIATIONS = np.array([5.0, 5.0, 2.0])
_NEWTON_STEPS = 50


@dataclass(eq=False)
class ConfidenceModel:
    """Rates the captions of one model, or of an ensemble by the mean of its members' ratings."""

    members: Sequence[tuple[TrainingSummary, Calibration]]
    """For each decoder, its run's summary and its stage's calibration."""

    def __call__(
        self, features: Sequence[Batch], captions: Captions
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Takes one batch of features for each member, and captions with log probabilities.

        Returns the chance that each caption is not a bad one, [images, captions], and whether each
        photo is unlike the training photos, [images].
        """
        lengths = tf.maximum(tf.reduce_sum(captions.mask, axis=-1), 1.0)
        means = tf.divide(captions.log_probability, lengths)
        confidences = []
        unfamiliar = []
        for (summary, calibration), batch in zip(self.members, features, strict=True):
            distance = distances(summary, batch["mean"])
            confidences.append(confidence_of(summary, calibration, means, distance[:, None]))
            unfamiliar.append(distance > summary.threshold)
        return tf.add_n(confidences) / len(confidences), tf.reduce_any(unfamiliar, axis=0)


def confidence_of(
    summary: TrainingSummary, calibration: Calibration, means: tf.Tensor, distance: tf.Tensor
) -> tf.Tensor:
    """Maps captions' mean log probabilities, and their photos' distances, to their confidence."""
    logits = (
        calibration.log_probability * means + calibration.distance * distance + calibration.bias
    )
    # Validation has too few unfamiliar photos to learn from, so those are distrusted by rule.
    return tf.sigmoid(logits - _UNFAMILIAR_PENALTY * tf.nn.relu(distance / summary.threshold - 1))


def distances(summary: TrainingSummary, means: tf.Tensor) -> tf.Tensor:
    """Maps mean features [images, size] to their cosine distance from the nearest known centre.

    The features are not centred: pure noise lies near their centre, and would pass for familiar.
    """
    directions = tf.math.l2_normalize(tf.cast(means, tf.float32), axis=-1)
    known = tf.cast(summary.centres, tf.float32)
    count = min(summary.neighbours, len(summary.centres))
    nearest = tf.math.top_k(tf.matmul(directions, known, transpose_b=True), count).values
    return 1 - tf.reduce_mean(nearest, axis=-1)


def summarize(training: np.ndarray, validation: np.ndarray, hashes: np.ndarray) -> TrainingSummary:
    """Returns the summary of these photos' mean features [photos, size] and captions' hashes."""
    summary = TrainingSummary(cluster_centres(training), np.zeros((), "f4"), np.unique(hashes))
    of_validation = distances(summary, validation).numpy()
    of_all = np.concatenate([distances(summary, training).numpy(), of_validation])
    # Training photos lie nearer to the centres than new ones do, so validation also has a share.
    threshold = max(
        np.quantile(of_all, FAMILIAR_SHARE, method="higher"),
        np.quantile(of_validation, _FAMILIAR_VALIDATION_SHARE, method="higher"),
        _MIN_THRESHOLD,
    )
    return summary._replace(threshold=np.array(threshold, "f4"))


def is_good(ciders: Sequence[float]) -> np.ndarray:
    """Returns which captions score over half of their mean CIDEr. The others count as bad."""
    return np.greater(ciders, _BAD_SHARE_OF_MEAN * np.mean(ciders))


def calibrate(
    mean_log_probabilities: np.ndarray, distance: np.ndarray, ciders: Sequence[float]
) -> Calibration:
    """Fits a logistic regression to validation captions. Each argument has a value for each."""
    targets = is_good(ciders)
    signals = np.column_stack([mean_log_probabilities, distance]).astype("f8")
    centre = signals.mean(axis=0)
    inputs = np.column_stack([signals - centre, np.ones(len(signals))])
    # An upper bound on the Hessian stands in for it, so the steps converge even on separable data.
    curvature = inputs.T @ inputs / 4 + np.diag(_PRIOR_DEVIATIONS**-2)
    weights = _PRIOR_MEANS
    for _ in range(_NEWTON_STEPS):
        errors = (1 + np.tanh(inputs @ weights / 2)) / 2 - targets  # a sigmoid, without overflow
        gradient = inputs.T @ errors + (weights - _PRIOR_MEANS) / _PRIOR_DEVIATIONS**2
        weights = weights - np.linalg.solve(curvature, gradient)
    bias = weights[2] - weights[:2] @ centre
    return Calibration(log_probability=weights[0], distance=weights[1], bias=bias)
