"""Recommends a config for a dataset. docs/data.md gives the rule and its grounds."""

from collections import Counter
from collections.abc import Sequence
from itertools import chain, pairwise
from typing import NamedTuple

from tfscst.config.settings import Config
from tfscst.data.examples import Dataset
from tfscst.support.terminal import log
from tfscst.text.treebank import tokenize

_MOST_NOVELTY = 0.2
_SAMPLED_PHOTOS = 200
_ALWAYS_ENOUGH_CAPTIONS = 20_000  # which spares a large dataset the count


class _Costs(NamedTuple):
    """The seconds that a config's whole `fit` takes on two CPU cores, with an empty cache."""

    fixed: float
    training_photo: float
    training_caption: float
    validation_photo: float


# From the runs of docs/results.md on Xeon cores. `small` stops early, so its time varies most.
_COSTS = {"pretrained": _Costs(100, 1.6, 0.11, 2.4), "small": _Costs(80, 0.1, 0.08, 0.1)}
_CAPTIONS_AN_EPOCH = 5


class Advice(NamedTuple):
    config: str
    reason: str
    seconds: dict[str, int]
    """The estimated time of each config that could be used, on two CPU cores."""


def novelty(captions: Sequence[Sequence[str]]) -> float:
    """Returns the share of the captions' word pairs that no other photo's captions have.

    As in Good-Turing estimation, that is also the share of a new caption's pairs that a decoder has
    never seen, if these captions are all that it knows of the language.
    """
    by_photo = [
        [pair for caption in of_photo for pair in pairwise(["", *tokenize(caption), ""])]
        for of_photo in captions
    ]
    photos = Counter(chain.from_iterable(map(set, by_photo)))
    return sum(photos[pair] == 1 for pair in chain(*by_photo)) / sum(map(len, by_photo))


def recommend(dataset: Dataset, has_photos: bool) -> Advice:
    """Returns the config that is likely to caption this dataset best."""
    training = [example for example in dataset.examples if example.split == "train"]
    training, validation = training or dataset.examples, dataset.split_sizes().get("val", 0)
    captions = sum(min(len(example.captions), _CAPTIONS_AN_EPOCH) for example in training)
    counts = 1, len(training), captions, validation
    seconds = {
        name: round(sum(cost * count for cost, count in zip(costs, counts, strict=True)))
        for name, costs in _COSTS.items()
    }
    if not has_photos:
        reason = "A pretrained captioner cannot read ready-made features."
        return Advice("small", reason, {"small": seconds["small"]})
    # On a sample of one size, novelty measures how varied the captions are, and not how few.
    spread = range(0, len(training), max(1, len(training) // _SAMPLED_PHOTOS))[:_SAMPLED_PHOTOS]
    share = novelty([training[index].captions[:1] for index in spread])
    found = f"in {len(spread):,} of them, {share:.0%} of the word pairs occur only once"
    if share > _MOST_NOVELTY:
        return Advice("pretrained", f"The captions are varied: {found}.", seconds)
    return Advice("small", f"The captions are formulaic: {found}.", seconds)


def warn_of_too_few_captions(config: Config, dataset: Dataset) -> None:
    """Warns if a decoder must learn the language from captions that are too few to show it."""
    if config.decoder.base_model or config.init_from or config.is_demo:
        return
    training = [example.captions for example in dataset.split("train")]
    count = sum(map(len, training))
    if count < _ALWAYS_ENOUGH_CAPTIONS and (share := novelty(training)) > _MOST_NOVELTY:
        remedy = "Add captions." if config.data.features else "The config `pretrained` needs few."
        log.warning(
            f"{count:,} captions are too few for a decoder that starts from nothing: {share:.0%} "
            f"of their word pairs occur for one photo only. Expect poor grammar. {remedy}"
        )
