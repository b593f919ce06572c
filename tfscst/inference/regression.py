"""The logistic regression that predicts which captions are bad, and its cross-validation."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tfscst.runs.state import ConfidenceCheck

_BAD_SHARE_OF_MEAN = 0.5
_BIAS_DEVIATION = 2.0
_NEWTON_STEPS = 50
_FOLDS = 5
_LEAST_OF_EACH_KIND = 10


class Prior(NamedTuple):
    """A Gaussian prior on each signal's weight."""

    means: Sequence[float]
    deviations: Sequence[float]


class Regression(NamedTuple):
    weights: np.ndarray
    bias: float
    check: ConfidenceCheck

    def chances(self, signals: np.ndarray) -> np.ndarray:
        """Maps signals [captions, signals] to each caption's chance of not being bad."""
        return _sigmoid(signals @ self.weights + self.bias)


def is_good(ciders: Sequence[float]) -> np.ndarray:
    """Returns which captions score over half of their mean CIDEr. The others count as bad."""
    return np.greater(ciders, _BAD_SHARE_OF_MEAN * np.mean(ciders))


def fit_regression(signals: np.ndarray, targets: np.ndarray, prior: Prior) -> Regression:
    """Fits signals [captions, signals] to whether each caption is good, [captions]."""
    signals = signals.astype("f8")
    return Regression(*_fit(signals, targets, prior), _cross_validate(signals, targets, prior))


def auc(values: np.ndarray, targets: np.ndarray) -> float:
    """Returns the chance that a true target has a higher value than a false one. Ties are half."""
    others = np.sort(values[~targets])
    below = np.searchsorted(others, values[targets], "left")
    below_or_equal = np.searchsorted(others, values[targets], "right")
    return float(np.mean(below + below_or_equal) / (2 * len(others)))


def _cross_validate(signals: np.ndarray, targets: np.ndarray, prior: Prior) -> ConfidenceCheck:
    good = int(targets.sum())
    bad = len(targets) - good
    if min(good, bad) < _LEAST_OF_EACH_KIND:
        return ConfidenceCheck()
    # Each fold gets its share of both kinds, or the folds' biases would count against the signals.
    folds = np.argsort(np.argsort(targets, kind="stable")) % _FOLDS
    logits = np.zeros(len(targets))
    for fold in range(_FOLDS):
        held_out = folds == fold
        weights, bias = _fit(signals[~held_out], targets[~held_out], prior)
        logits[held_out] = signals[held_out] @ weights + bias
    found = auc(logits, targets)
    standard_error = ((good + bad + 1) / (12 * good * bad)) ** 0.5  # Mann and Whitney's, by chance
    return ConfidenceCheck(auc=found, beats_chance=found > 0.5 + standard_error)


def _fit(signals: np.ndarray, targets: np.ndarray, prior: Prior) -> tuple[np.ndarray, float]:
    """Returns the likeliest weights [signals] and bias."""
    centre = signals.mean(axis=0)
    inputs = np.column_stack([signals - centre, np.ones(len(signals))])
    means = np.array([*prior.means, 0.0])
    precisions = np.array([*prior.deviations, _BIAS_DEVIATION]) ** -2
    # An upper bound on the Hessian stands in for it, so the steps converge even on separable data.
    curvature = inputs.T @ inputs / 4 + np.diag(precisions)
    weights = means
    for _ in range(_NEWTON_STEPS):
        errors = _sigmoid(inputs @ weights) - targets
        gradient = inputs.T @ errors + (weights - means) * precisions
        weights = weights - np.linalg.solve(curvature, gradient)
    return weights[:-1], float(weights[-1] - weights[:-1] @ centre)


def _sigmoid(logits: np.ndarray) -> np.ndarray:
    return (1 + np.tanh(logits / 2)) / 2  # which cannot overflow
