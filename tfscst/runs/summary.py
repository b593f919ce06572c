"""What a run remembers of its training data, to tell when a photo or a caption is new."""

import hashlib
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tfscst.runs.arrays import read_arrays, write_arrays
from tfscst.text.treebank import tokenize


class TrainingSummary(NamedTuple):
    """Some training photos' features, and hashes of all the training captions."""

    directions: np.ndarray
    """Each photo's mean feature at unit length: [photos, size], in float16."""
    threshold: np.ndarray
    """The distance past which a photo is unfamiliar, as a scalar."""
    captions: np.ndarray
    """The result of `caption_hashes`, without repeats."""

    @classmethod
    def read(cls, path: Path) -> "TrainingSummary":
        return cls(**read_arrays(path))

    def write(self, path: Path) -> None:
        write_arrays(path, self._asdict())


def caption_hashes(captions: Iterable[str]) -> np.ndarray:
    """Returns a 64-bit hash of each caption's scored words."""
    texts = (" ".join(tokenize(caption)).encode(errors="replace") for caption in captions)
    hashes = b"".join(hashlib.blake2b(text, digest_size=8).digest() for text in texts)
    return np.frombuffer(hashes, "<i8")
