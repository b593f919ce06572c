"""Where features come from: an encoder that reads photos, or files that were made elsewhere."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from tfscst.data.examples import Example
from tfscst.support.events import Events

Encoded = tuple[np.ndarray, np.ndarray]
"""An image's mean feature [size] and regions [n, size], in float16."""


class Unreadable(Exception):
    """A photo or a file of features. The message says why."""


class NotFinite(Unreadable):
    """Features with NaN. Their maker is then in doubt, so a run stops and skips nothing."""


class Source(ABC):
    name: str
    size: int
    """Of one feature."""
    locations: int | None
    """The number of regions, if they form a fixed grid."""
    usual_regions: int
    """For estimating the size of the cache."""
    weights_digest: str
    """A run refuses a source with another."""

    @property
    @abstractmethod
    def identity(self) -> dict[str, int | str | None]:
        """Everything that decides an image's features, beside its digest."""

    @abstractmethod
    def digests(
        self, examples: Sequence[Example], cache_root: Path, events: Events | None = None
    ) -> list[str | Unreadable]:
        """Returns a hash of what each example's features are made from."""

    @abstractmethod
    def encode_examples(self, examples: Sequence[Example]) -> Iterator[Encoded | Unreadable]:
        """Takes examples that `digests` has found."""

    @abstractmethod
    def encode_files(self, paths: Sequence[Path]) -> Iterator[Encoded | Unreadable]: ...
