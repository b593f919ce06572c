"""Describes a dataset's captions, and recommends a config. docs/data.md gives the grounds."""

from collections import Counter
from collections.abc import Sequence
from itertools import chain, pairwise
from statistics import median_low
from typing import Any, NamedTuple

from tfscst.config.settings import Config
from tfscst.data.examples import Dataset, in_split
from tfscst.support.terminal import log
from tfscst.text.treebank import tokenize, tokenizer_name
from tfscst.text.vocabulary import Vocabulary

_DROPPED_WORDS_SHOWN = 10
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


def summarize_text(dataset: Dataset, config: Config) -> dict[str, Any]:
    """Returns statistics of the training captions, or of all captions if no split is `train`."""
    examples = in_split(dataset.examples, "train") or dataset.examples
    counts = Counter[str]()
    lengths: list[int] = []
    for example in examples:
        captions = list(map(tokenize, example.captions))
        lengths += map(len, captions)
        counts.update([token for caption in captions for token in caption])
    kept = Vocabulary.from_counts(counts, config.data.min_word_count).ids
    dropped = sorted(counts.keys() - kept.keys(), key=lambda word: (-counts[word], word))
    limit = config.decoder.max_length
    return {
        "tokenizer": tokenizer_name(example.captions for example in examples),
        "lengths": {
            "min": min(lengths),
            "median": median_low(lengths),
            "max": max(lengths),
            "limit": limit,
            "over_limit": sum(length > limit for length in lengths),
        },
        "vocabulary": {
            "words": len(kept),
            "unknown_rate": sum(counts[word] for word in dropped) / counts.total(),
            "commonest_dropped": {word: counts[word] for word in dropped[:_DROPPED_WORDS_SHOWN]},
        },
    }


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
    training = in_split(dataset.examples, "train") or dataset.examples
    captions = sum(min(len(example.captions), _CAPTIONS_AN_EPOCH) for example in training)
    validation = in_split(dataset.examples, "val")
    seconds = {}
    for name, cost in _COSTS.items():
        of_training = cost.training_photo * len(training) + cost.training_caption * captions
        seconds[name] = round(cost.fixed + of_training + cost.validation_photo * len(validation))
    if not has_photos:
        reason = "A pretrained captioner cannot read ready-made features."
        return Advice("small", reason, {"small": seconds["small"]})
    # On a sample of one size, novelty measures how varied the captions are, and not how few.
    sample = training[:: max(1, len(training) // _SAMPLED_PHOTOS)][:_SAMPLED_PHOTOS]
    share = novelty([example.captions[:1] for example in sample])
    found = f"in {len(sample):,} of them, {share:.0%} of the word pairs occur only once"
    if share > _MOST_NOVELTY:
        return Advice("pretrained", f"The captions are varied: {found}.", seconds)
    return Advice("small", f"The captions are formulaic: {found}.", seconds)


def warn_of_too_few_captions(config: Config, dataset: Dataset) -> None:
    """Warns if a decoder must learn the language from captions that are too few to show it."""
    if config.init_from or config.is_demo:
        return
    training = [example.captions for example in dataset.split("train")]
    count = sum(map(len, training))
    share = novelty(training) if count < _ALWAYS_ENOUGH_CAPTIONS else 0
    if share > _MOST_NOVELTY:
        remedy = "Add captions." if config.data.features else "The config `pretrained` needs few."
        log.warning(
            f"{count:,} captions are too few for a decoder that starts from nothing: {share:.0%} "
            f"of their word pairs occur for one photo only. Expect poor grammar. {remedy}"
        )
