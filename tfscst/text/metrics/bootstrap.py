"""Percentile bootstrap intervals, which show how much a score owes to the choice of images."""

import numpy as np

_RESAMPLES, _RESAMPLES_AT_ONCE, _CONFIDENCE = 10_000, 200, 0.95


def resampled_means(values: np.ndarray) -> np.ndarray:
    """Returns the means [resamples, ...] of `values` [images, ...] over resamples of the images.

    The resamples depend only on the number of images, so the results of two calls are paired.
    """
    rng, images = np.random.default_rng(0), len(values)
    offsets = images * np.arange(_RESAMPLES_AT_ONCE)[:, None]
    sums = []
    for _ in range(_RESAMPLES // _RESAMPLES_AT_ONCE):
        drawn = rng.integers(images, size=(_RESAMPLES_AT_ONCE, images)) + offsets
        times_drawn = np.bincount(drawn.ravel(), minlength=drawn.size).reshape(drawn.shape)
        sums.append(np.tensordot(times_drawn.astype(float), values, axes=1))
    return np.concatenate(sums) / images


def interval(resampled: np.ndarray) -> tuple[float, float]:
    """Returns the range of the middle 95% of a statistic's values [resamples]."""
    low, high = np.quantile(resampled, [(1 - _CONFIDENCE) / 2, (1 + _CONFIDENCE) / 2])
    return float(low), float(high)


def interval_of_mean(values: np.ndarray) -> tuple[float, float]:
    """Returns a 95% interval for the mean of per-image scores, or of their paired differences."""
    return interval(resampled_means(values))
