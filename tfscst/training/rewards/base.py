"""The interface of a reward that a config names, and what such a reward is given."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from tfscst.config.settings import Config
from tfscst.features.cache import CachedFeatures
from tfscst.text.metrics.meteor import Meteor
from tfscst.text.references import References
from tfscst.text.tokenizer import Tokenizer

_Value = TypeVar("_Value")


@dataclass(frozen=True, eq=False)
class RewardPhoto:
    """A training or validation photo. Its features are read from the cache at each use."""

    path: Path
    references: Sequence[str]
    """Its captions, as written."""
    _cache: CachedFeatures
    _index: int

    @property
    def features(self) -> np.ndarray:
        """The encoder's vector for the whole photo, which batches call `mean`: [size]."""
        return self._cache.read([self._index], with_regions=False)["mean"][0].astype(np.float32)

    @property
    def regions(self) -> np.ndarray:
        """The encoder's vector for each region: [regions, size]."""
        stored = self._cache.read([self._index], with_regions=True)
        return stored["regions"][0, : stored["region_count"][0]].astype(np.float32)


class GeneratedCaption(NamedTuple):
    """A caption that the model wrote, with the photo that it describes."""

    text: str
    """As the model wrote it, with any capitals and punctuation, and without EOS."""
    words: list[str]
    """The lower-case words that the COCO scorer counts."""
    has_eos: bool
    """False if the caption was cut off at the length limit."""
    photo: RewardPhoto


@dataclass
class RewardContext:
    """What a reward's `setup` learns of the run. All stages share one context."""

    tokenizer: Tokenizer
    references: Sequence[References]
    """The training split's captions as word ids, and then the validation split's."""
    training: Sequence[RewardPhoto] = ()
    validation: Sequence[RewardPhoto] = ()
    """A batch's `example_id` counts the training photos, and then these."""
    config: Config | None = None
    meteor: Meteor = field(default_factory=Meteor)
    """The run's one METEOR process, which starts on first use."""
    _shared: dict[object, Any] = field(default_factory=dict, init=False)

    def shared(self, make: Callable[["RewardContext"], _Value]) -> _Value:
        """Returns `make(context)`, which is called once for all of the run's rewards and stages."""
        if make not in self._shared:
            self._shared[make] = make(self)
        return self._shared[make]


class Reward(ABC):
    """The base class of rewards that read text. A config names a subclass as `module:Class`.

    The term's options in the config are the constructor's keywords. The constructor also runs
    before training, to check them, so slow work belongs in `setup`.

    Example:
        >>> class Brief(tfscst.Reward):
        ...     def __init__(self, most_words: int = 10):
        ...         self.most_words = most_words
        ...     def score(self, captions):
        ...         return [float(len(each.words) <= self.most_words) for each in captions]
        >>> from types import SimpleNamespace
        >>> Brief(most_words=2).score([SimpleNamespace(words=["a", "red", "wall"])])
        [0.0]
    """

    def setup(self, context: RewardContext) -> None:  # noqa: B027
        """Is called once on each worker, whenever the stage starts or resumes."""

    @abstractmethod
    def score(self, captions: Sequence[GeneratedCaption]) -> ArrayLike:
        """Returns a number for each caption. Higher is better."""
