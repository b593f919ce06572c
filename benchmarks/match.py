"""Measures how well `match` tells a dataset's captions from those of its other photos.

It takes one caption from each of a sample of the training photos. It prints how often a caption
finds its own photo among them all, and then swaps a twentieth of the captions between photos, many
times over, and prints how many of those are in the worst tenth.
"""

import argparse
import random

import numpy as np

from tfscst.config.loading import AUTO, data_overrides, load_config
from tfscst.data.datasets import load_dataset
from tfscst.inference.match import Matcher

_TRIALS = 200


def similarities(data: str, images: str | None, count: int) -> np.ndarray:
    """Returns the match of each caption with each photo, [captions, photos]."""
    config = load_config(AUTO, data_overrides(path=data, images=images))
    rng = random.Random(0)
    listed = [each for each in load_dataset(config.data).examples if each.key.startswith("train/")]
    examples = rng.sample(listed, min(count, len(listed)))
    captions = [rng.choice(example.captions) for example in examples]
    matcher = Matcher(config)
    photos = matcher.photos(examples)
    texts = matcher.stored_captions(captions)
    by_photo = np.stack([photos[example.photo] for example in examples])
    return np.stack([texts[caption] for caption in captions]) @ by_photo.T


def share_of_swaps_found(matches: np.ndarray, rng: np.random.Generator) -> float:
    count = len(matches)
    swapped = rng.choice(count, count // 20, replace=False)
    captions = np.arange(count)
    captions[swapped] = np.roll(swapped, 1)
    worst = np.argsort(matches[captions, np.arange(count)])[: count // 10]
    return float(np.isin(swapped, worst).mean())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("--images")
    parser.add_argument("--photos", type=int, default=1000)
    options = parser.parse_args()
    matches = similarities(options.data, options.images, options.photos)
    generator = np.random.default_rng(0)
    found = np.mean([share_of_swaps_found(matches, generator) for _ in range(_TRIALS)])
    own = np.mean(matches.argmax(axis=1) == np.arange(len(matches)))
    print(f"{len(matches)} photos: mean match {100 * matches.diagonal().mean():.1f}")
    print(f"{own:.1%} find their own photo, and {found:.1%} of the swaps are in the worst tenth")
