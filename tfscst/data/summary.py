"""Summarizes a dataset's caption lengths and the vocabulary that training would build."""

from collections import Counter
from statistics import median_low
from typing import Any

from tfscst.config.settings import Config
from tfscst.data.examples import Dataset
from tfscst.text.treebank import tokenize, tokenizer_name
from tfscst.text.vocabulary import Vocabulary

_DROPPED_WORDS_SHOWN = 10


def summarize_text(dataset: Dataset, config: Config) -> dict[str, Any]:
    """Returns statistics of the training captions, or of all captions if no split is `train`."""
    training = [example for example in dataset.examples if example.split == "train"]
    examples = training or dataset.examples
    counts, lengths = Counter[str](), list[int]()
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
