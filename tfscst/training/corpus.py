"""The training and validation splits, as features and tokens."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from tfscst.data.examples import Dataset, Example
from tfscst.distributed.group import ALONE, WorkerGroup
from tfscst.features.cache import CachedFeatures
from tfscst.features.extraction import cached_splits
from tfscst.features.source import Source
from tfscst.models.decoder import Decoder
from tfscst.support.events import Events
from tfscst.text.references import References
from tfscst.text.vocabulary import UNKNOWN, Vocabulary

_IMAGES_FOR_STATISTICS, _IMAGES_AT_ONCE = 5_000, 32


@dataclass
class Corpus:
    vocabulary: Vocabulary
    training: list[Example]
    features: CachedFeatures
    references: References
    validation: list[Example]
    validation_features: CachedFeatures
    validation_references: References

    @classmethod
    def load(
        cls,
        dataset: Dataset,
        vocabulary: Vocabulary,
        source: Source,
        cache: Path,
        workers: WorkerGroup = ALONE,
        events: Events | None = None,
    ) -> Self:
        splits = {name: dataset.split(name) for name in ("train", "val")}
        usable = cached_splits(splits, source, cache, workers, events)
        (training, features), (validation, their_features) = usable["train"], usable["val"]
        references = References((example.captions for example in training), vocabulary)
        theirs = References((it.captions for it in validation), vocabulary, references)
        return cls(vocabulary, training, features, references, validation, their_features, theirs)

    @property
    def examples(self) -> list[Example]:
        """What the `example_id` of a reward's batch counts in."""
        return self.training + self.validation

    def for_reward(self, validation_images: Sequence[int]) -> dict[str, np.ndarray]:
        """Returns the batch against which these images' captions are rewarded."""
        return {
            "references": self.validation_references.padded(validation_images),
            "example_id": len(self.training) + np.array(validation_images, np.int32),
        }

    def word_counts(self) -> np.ndarray:
        """Returns how often each id is a target of XE: [words]."""
        tokens, words = self.references.tokens, len(self.vocabulary)
        return np.bincount(np.where(tokens < words, tokens, UNKNOWN), minlength=words)

    def standardize(self, decoder: Decoder) -> None:
        """Gives the decoder the statistics of an even spread of the training images."""
        decoder.standardize_mean.adapt(part["mean"] for part in self._spread(with_regions=False))
        if decoder.reads_regions:
            decoder.standardize_regions.adapt(
                regions[:count]
                for part in self._spread(with_regions=True)
                for regions, count in zip(part["regions"], part["region_count"], strict=True)
            )

    def _spread(self, with_regions: bool) -> Iterator[dict[str, np.ndarray]]:
        count = len(self.features)
        images = range(0, count, -(-count // _IMAGES_FOR_STATISTICS))
        for start in range(0, len(images), _IMAGES_AT_ONCE):
            yield self.features.read(images[start : start + _IMAGES_AT_ONCE], with_regions)
