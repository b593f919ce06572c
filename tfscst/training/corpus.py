"""The training and validation splits, as features and tokens."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Self

import numpy as np

from tfscst.data.examples import Dataset, Example
from tfscst.data.run_datasets import for_tokenizer
from tfscst.features.batches import batches
from tfscst.features.cache import CachedFeatures
from tfscst.features.extraction import cached_splits, cached_views
from tfscst.inference.confidence import distances, summarize
from tfscst.models.decoder import Decoder
from tfscst.models.model import Model
from tfscst.models.tensors import Batch
from tfscst.runs.contents import RunMetadata
from tfscst.runs.summary import TrainingSummary, caption_hashes
from tfscst.support.cache_folder import cache_folder
from tfscst.support.terminal import Events
from tfscst.support.workers import ALONE, WorkerGroup
from tfscst.text.references import References, Targets
from tfscst.text.tokenizer import Tokenizer
from tfscst.text.vocabulary import Vocabulary

_IMAGES_FOR_STATISTICS = 5_000
_IMAGES_AT_ONCE = 32
_MOST_REMEMBERED_PHOTOS = 2_000
_MOST_REMEMBERED_VALUES = 2_000_000


@dataclass
class Split:
    """The readable images of one split. Every field lists them in the same order."""

    examples: list[Example]
    features: CachedFeatures
    targets: Targets
    references: References

    def __len__(self) -> int:
        return len(self.examples)

    def annotations(
        self,
        images: Sequence[int],
        shuffle_seed: Sequence[int] = (),
        teacher_states: np.ndarray | None = None,
        targets_wanted: int = 0,
    ) -> dict[str, np.ndarray]:
        """Returns what a `Captioner`'s batch of these images holds beside their features.

        Its shapes suit the usual images, so an outsized image's captions are cut. A stage's
        rewards make up for that.

        Args:
            shuffle_seed: if given, each image's captions come in a random order.
            teacher_states: an HSG teacher's initial state for each image of the split.
            targets_wanted: makes room for so many targets an image, if any image has them.
        """
        most, positions = self.targets.shape
        rows = max(self.targets.groups[0].shape[0], min(most, targets_wanted))
        targets, mask = self.targets.with_mask(images, shuffle_seed, (rows, positions))
        references = self.usual_references(images, shuffle_seed)
        states = {} if teacher_states is None else {"teacher_state": teacher_states[images]}
        return {"targets": targets, "target_mask": mask, "references": references, **states}

    def usual_references(
        self, images: Sequence[int], shuffle_seed: Sequence[int] = ()
    ) -> np.ndarray:
        """Returns the images' references, padded or cut to the usual images' shape."""
        return self.references.with_mask(images, shuffle_seed, self.references.groups[0].shape)[0]

    def whole_batches(
        self,
        images: Sequence[int],
        captions_a_batch: int,
        with_regions: bool,
        teacher_states: np.ndarray | None = None,
    ) -> Iterator[Batch]:
        """Yields batches with all the targets of these images, by group and by length."""
        for group in self.targets.groups:
            chosen = np.intersect1d(group.images, images)
            if len(chosen):
                # A decoder's loop ends with its batch's longest caption.
                chosen = chosen[np.argsort(self.targets.longest[chosen], kind="stable")]
                size = min(len(chosen), group.images_within(captions_a_batch))
                annotations = partial(
                    self.annotations, teacher_states=teacher_states, targets_wanted=group.shape[0]
                )
                yield from batches(self.features, chosen, size, with_regions, annotations)


@dataclass
class Corpus:
    """Both splits, ready to be cut into batches."""

    tokenizer: Tokenizer
    training: Split
    validation: Split
    training_views: CachedFeatures
    """The features of all training images in view 0, then of all in view 1, and so on."""

    @classmethod
    def load(
        cls,
        dataset: Dataset,
        model: Model,
        metadata: RunMetadata | None = None,
        workers: WorkerGroup = ALONE,
        events: Events | None = None,
    ) -> Self:
        """Extracts the features that the cache lacks, and encodes the captions.

        Args:
            metadata: the run's, which says by what rules it splits words.
        """
        cache = cache_folder(model.config.cache_dir)
        splits = {name: for_tokenizer(dataset.split(name), metadata) for name in ("train", "val")}
        usable = cached_splits(splits, model.encoder, cache, workers, events)
        # Rewards compare whole words. Those that are no tokens of the model get further ids.
        reference_words = Vocabulary(model.words)

        def split(name: str, like: References | None) -> Split:
            examples, features = usable[name]
            captions = [example.captions for example in examples]
            references = References(captions, reference_words, like)
            return Split(examples, features, Targets(captions, model.tokenizer), references)

        training = split("train", None)
        views = cached_views(usable["train"], model.encoder, cache, workers, events)
        return cls(model.tokenizer, training, split("val", training.references), views)

    def training_features(self, epoch: int) -> CachedFeatures:
        """Returns one view of each training image. Each epoch takes the image's next view."""
        count = len(self.training)
        images = np.arange(count)
        views = (images + epoch) % (len(self.training_views) // count)
        return self.training_views.part((views * count + images).tolist())

    def for_reward(self, validation_images: Sequence[int]) -> dict[str, np.ndarray]:
        """Returns the batch against which these validation images' captions are rewarded."""
        return {
            "references": self.validation.usual_references(validation_images),
            "example_id": len(self.training) + np.array(validation_images, np.int32),
        }

    @cached_property
    def summary(self) -> TrainingSummary:
        """What the run remembers of the training split, from an even spread of its photos."""
        count = len(self.training)
        features = self.training.features
        most = min(_MOST_REMEMBERED_PHOTOS, _MOST_REMEMBERED_VALUES // features.size)
        remembered = np.linspace(0, count - 1, min(count, max(1, most))).round().astype(int)
        hashes = caption_hashes(text for each in self.training.examples for text in each.captions)
        return summarize(
            features.read(remembered.tolist(), False)["mean"], self._validation_means, hashes
        )

    @cached_property
    def validation_distances(self) -> np.ndarray:
        """How far each validation photo lies from the training photos."""
        return distances(self.summary, self._validation_means).numpy()

    @property
    def _validation_means(self) -> np.ndarray:
        return self.validation.features.read(range(len(self.validation)), False)["mean"]

    def token_counts(self) -> np.ndarray:
        """Returns how often each id is a training target: [vocab_size]."""
        return np.bincount(self.training.targets.tokens, minlength=len(self.tokenizer))

    def standardize(self, decoder: Decoder, deviation: float) -> None:
        """Has the decoder scale features to `deviation`, by an even spread of training images."""
        if decoder.standardize_mean is not None:
            means = (batch["mean"] for batch in self._spread(with_regions=False))
            decoder.standardize_mean.adapt(means, deviation)
        if decoder.standardize_regions is not None and decoder.reads_regions:
            of_images = (
                regions[:count]
                for batch in self._spread(with_regions=True)
                for regions, count in zip(batch["regions"], batch["region_count"], strict=True)
            )
            decoder.standardize_regions.adapt(of_images, deviation)

    def _spread(self, with_regions: bool) -> Iterator[dict[str, np.ndarray]]:
        count = len(self.training)
        features = self.training.features
        images = range(0, count, math.ceil(count / _IMAGES_FOR_STATISTICS))
        for start in range(0, len(images), _IMAGES_AT_ONCE):
            yield features.read(images[start : start + _IMAGES_AT_ONCE], with_regions)
