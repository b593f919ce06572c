"""Writes the weights, features and captions that both sides load, as one `.npz` file."""

from pathlib import Path

import numpy as np

from tfscst import References, Vocabulary
from tfscst.config.loading import load_config
from tfscst.config.settings import Config
from tfscst.data.datasets import load_dataset
from tfscst.models.model import Model
from tfscst.models.registry import open_family
from tfscst.models.scratch.decoders import build_decoder
from tfscst.models.weights import named_weights, values_of
from tfscst.runs.arrays import read_arrays
from tfscst.runs.folder import RunFolder
from tfscst.text.treebank import tokenize
from tfscst.text.vocabulary import FIRST_WORD, UNKNOWN
from tfscst.training.corpus import Corpus

REFERENCES = 5
_TRAINING_IMAGES, _SEARCHED_IMAGES = 200, 1000
_COCO_WORDS, _COCO_REGIONS, _FEATURE_SIZE = 9488, 196, 2048
_MADE_UP_IMAGES, _MADE_UP_LENGTH = 50, 16


def as_the_peer(model: str) -> dict[str, object]:
    """Returns the changes to `base.yaml` under which a model does the same work as the peer's."""
    return {
        "encoder.preset": "hf://timm/resnet50.a1_in1k",
        "encoder.grid": 7,
        "decoder.kind": model,
        "decoder.dropout": 0.1 if model == "transformer" else 0.5,
        "decoder.standardize": model == "fc",
        "decoder.word_prior": False,
    }


def config_as_the_peer(model: str, max_length: int = 20) -> Config:
    changes = {"data.path": "unused", "decoder.max_length": max_length}
    return load_config("base", as_the_peer(model) | changes)


def write_real(run: RunFolder, for_training: Path, for_search: Path) -> None:
    """Takes a run's XE weights, with its first training images and its validation images."""
    config, vocabulary = run.config(), Vocabulary(run.words())
    dataset = load_dataset(config.data, None)
    corpus = Corpus.load(dataset, Model(open_family(config), run.words()))
    weights = read_arrays(run.weights_file("xe"))
    if "attention.location_bias" in weights:  # the peer has none
        weights["attention.location_bias"] = np.zeros_like(weights["attention.location_bias"])
    shape, length = (run.metadata().feature_size, run.metadata().regions), config.decoder.max_length
    model = {**weights, "shape": shape, "words": vocabulary.words, "max_length": length}
    attends = config.decoder.kind != "fc"

    images = range(min(_TRAINING_IMAGES, len(corpus.training.features)))
    references = corpus.training.references.padded(images)[:, :REFERENCES]
    # The reward scores five references as samples, and another image's as the greedy caption.
    captions = np.concatenate([references, np.roll(references[:, :1], 1, axis=0)], axis=1)
    np.savez(
        for_training,
        **model,
        **corpus.training.features.read(images, attends),
        references=references,
        captions=np.where(captions < len(vocabulary), captions, UNKNOWN)[..., :length],
        corpus=[
            [" ".join(tokenize(caption)) for caption in np.resize(example.captions, REFERENCES)]
            for example in dataset.split("train")
        ],
    )
    searched = range(min(_SEARCHED_IMAGES, len(corpus.validation)))
    np.savez(for_search, **model, **corpus.validation.features.read(searched, attends))


def write_made_up(kind: str, path: Path) -> None:
    """COCO's sizes. The weights are untrained, so nearly every sample runs to the length limit."""
    rng = np.random.default_rng(0)
    words = [f"w{index}" for index in range(_COCO_WORDS - FIRST_WORD)]
    zipf = 1 / np.arange(1, len(words) + 1)
    drawn = rng.choice(words, (_MADE_UP_IMAGES, REFERENCES, _MADE_UP_LENGTH), p=zipf / zipf.sum())
    corpus = [[" ".join(caption) for caption in image] for image in drawn]
    regions = rng.exponential(0.1, (_MADE_UP_IMAGES, _COCO_REGIONS, _FEATURE_SIZE))
    shape = (_FEATURE_SIZE, _COCO_REGIONS)
    decoder = build_decoder(config_as_the_peer(kind).decoder, Vocabulary(words), *shape)
    np.savez(
        path,
        **values_of(named_weights(decoder)),
        shape=shape,
        words=words,
        max_length=_MADE_UP_LENGTH + 1,
        mean=regions.mean(axis=1).astype("f2"),
        regions=regions.astype("f2"),
        references=References(corpus, Vocabulary(words)).padded(range(_MADE_UP_IMAGES)),
        corpus=corpus,
    )
