"""What a run remembers of its training data, to tell when a photo or a caption is new."""

import hashlib
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tfscst.runs.arrays import read_arrays, write_arrays
from tfscst.runs.older_formats.folders import centres_and_neighbours, distance_shifts
from tfscst.runs.state import Calibration
from tfscst.text.treebank import tokenize

FAMILIAR_SHARE = 0.98
"""The threshold is set so that at least this share of the run's photos count as familiar."""
_REFINEMENTS = 10


class TrainingSummary(NamedTuple):
    """Where the training photos' features lie, and hashes of the training captions."""

    centres: np.ndarray
    """The result of `cluster_centres`: [centres, size], in float16."""
    threshold: np.ndarray
    """The distance past which a photo is unfamiliar, as a scalar."""
    captions: np.ndarray | None = None
    """The result of `caption_hashes`, without repeats. It is never handed on."""
    neighbours: int = 1
    """How many of the nearest centres give a photo's distance. Only older runs have above 1."""

    @classmethod
    def read(cls, path: Path) -> "TrainingSummary":
        stored = read_arrays(path)
        centres, neighbours = centres_and_neighbours(stored)
        return cls(centres, stored["threshold"], stored.get("captions"), neighbours)

    def write(self, path: Path) -> None:
        captions = {} if self.captions is None else {"captions": self.captions}
        write_arrays(path, {"centres": self.centres, "threshold": self.threshold, **captions})

    def for_others(self, calibration: Calibration) -> tuple["TrainingSummary", Calibration]:
        """Returns a summary that tells of no one photo or caption, and the calibration for it."""
        if self.neighbours == 1:
            return self._replace(captions=None), calibration
        centres = cluster_centres(self.centres)
        shift, threshold_shift = distance_shifts(
            self.centres, centres, self.neighbours, FAMILIAR_SHARE
        )
        summary = TrainingSummary(centres, np.array(self.threshold + threshold_shift, "f4"))
        bias = calibration.bias - calibration.distance * shift
        return summary, calibration.model_copy(update={"bias": bias})


def cluster_centres(features: np.ndarray) -> np.ndarray:
    """Maps features [photos, size] to their clusters' means at unit length, by bisecting k-means.

    So that no centre gives a photo away, a cluster has at least ten photos. Among fewer than a
    hundred it has a tenth of them, and at least five.
    """
    smallest = int(np.clip(len(features) // 10, 5, 10))
    pending = [at_unit_length(features)]
    centres = []
    while pending:
        cluster = pending.pop()
        if len(cluster) < 2 * smallest:
            centres.append(cluster.mean(axis=0))
        else:
            pending += _bisect(cluster, smallest)
    return at_unit_length(np.array(centres)).astype("f2")


def _bisect(points: np.ndarray, smallest: int) -> list[np.ndarray]:
    """Divides points [count, size] by 2-means, into parts of at least `smallest` points."""
    points_from_centre = points - points.mean(axis=0)
    axis = points_from_centre[np.linalg.norm(points_from_centre, axis=1).argmax()]
    middle = 0.0
    for _ in range(_REFINEMENTS):
        along = points_from_centre @ axis
        cut = np.clip(np.sum(along < middle), smallest, len(points) - smallest)
        sides = np.split(np.argsort(along, kind="stable"), [cut])
        low, high = (points_from_centre[side].mean(axis=0) for side in sides)
        axis = high - low
        middle = axis @ (low + high) / 2
    return [points[side] for side in sides]


def at_unit_length(vectors: np.ndarray) -> np.ndarray:
    """Scales vectors [..., size] to a length of 1, in float32."""
    vectors = vectors.astype("f4")
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-6)


def caption_hashes(captions: Iterable[str]) -> np.ndarray:
    """Returns a 64-bit hash of each caption's scored words."""
    texts = (" ".join(tokenize(caption)).encode(errors="replace") for caption in captions)
    hashes = b"".join(hashlib.blake2b(text, digest_size=8).digest() for text in texts)
    return np.frombuffer(hashes, "<i8")
