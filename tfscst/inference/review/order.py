"""The order in which photos are worth a person's time. docs/results.md compares it with others."""

import numpy as np

from tfscst.runs.summary import at_unit_length


class ReviewOrder:
    """Ranks photos by doubt, times their distance from the photos that are known or reviewed.

    So a reviewed photo sends its near copies to the end, and the next one is of another kind.

    Args:
        count: the number of photos, which are given by their indices.
        known: features [photos, size] that stand for the training photos. There may be none.
    """

    def __init__(self, count: int, known: np.ndarray) -> None:
        self._features = np.zeros((count, known.shape[1]), np.float32)
        self._known = at_unit_length(known)
        self._doubts = np.zeros(count)
        self._distances = np.ones(count)
        self._reviewed: set[int] = set()

    def add(self, index: int, features: np.ndarray, doubt: float) -> None:
        """Takes a photo's mean feature [size], and the chance that its caption is bad."""
        self._features[index] = at_unit_length(features)
        self._doubts[index] = doubt
        others = np.vstack([self._known, self._features[sorted(self._reviewed)]])
        self._distances[index] = 1 - np.max(others @ self._features[index], initial=0)
        if index in self._reviewed:
            self.mark_reviewed(index)

    def mark_reviewed(self, index: int) -> None:
        self._reviewed.add(index)
        if self._features[index].any():
            distances = 1 - self._features @ self._features[index]
            self._distances = np.minimum(self._distances, distances)

    @property
    def worth(self) -> np.ndarray:
        """Each photo's rank, of which the highest comes first: [photos]."""
        return self._doubts * self._distances
