"""How far to trust a caption, and whether its photo is unlike the training photos.

docs/captioning.md defines both, and says how well they work. They are tensor code, so that
validation, `caption` and exports all compute the same.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import tensorflow as tf

from tfscst.inference.regression import Prior, fit_regression, is_good
from tfscst.models.captions import Captions
from tfscst.models.tensors import Batch
from tfscst.runs.state import Calibration
from tfscst.runs.summary import FAMILIAR_SHARE, TrainingSummary, cluster_centres

_FAMILIAR_VALIDATION_SHARE = 0.96
_MIN_THRESHOLD = 1e-3  # more than float16's rounding of a distance
_UNFAMILIAR_PENALTY = 20.0  # the fall in the logit at twice the threshold
_PRIOR = Prior(means=[3.0, -2.0], deviations=[5.0, 5.0])  # for the log probability and distance


@dataclass(eq=False)
class ConfidenceModel:
    """Rates the captions of one model, or of an ensemble by the mean of its members' ratings."""

    members: Sequence[tuple[TrainingSummary, Calibration]]
    """For each decoder, its run's summary and its stage's calibration."""

    @property
    def beats_chance(self) -> bool:
        return any(calibration.check.beats_chance for _, calibration in self.members)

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


def calibrate(
    mean_log_probabilities: np.ndarray, distance: np.ndarray, ciders: Sequence[float]
) -> Calibration:
    """Fits a logistic regression to validation captions. Each argument has a value for each."""
    signals = np.column_stack([mean_log_probabilities, distance])
    fitted = fit_regression(signals, is_good(ciders), _PRIOR)
    log_probability, distance_weight = fitted.weights
    return Calibration(
        log_probability=log_probability,
        distance=distance_weight,
        bias=fitted.bias,
        check=fitted.check,
    )
