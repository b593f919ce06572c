"""Measures how often a run's captions find their own photos among all its validation photos.

The judge should be another model than any that rewarded the run. CIDEr, repeats and bad endings
are printed beside it, since a caption can be made easier to find by making it worse to read.
"""

import argparse

import numpy as np

from tfscst.support.backend import load_tensorflow

load_tensorflow()
from tfscst.config.decoding import DecodingSettings
from tfscst.data.run_datasets import evaluation_data
from tfscst.inference.match import Matcher
from tfscst.inference.trained import TrainedModel
from tfscst.runs.model_refs import open_ensemble
from tfscst.text.metrics.scorer import Scorer
from tfscst.text.treebank import tokenize

_JUDGE = "hf://google/siglip-base-patch16-224"


def repeats_itself(caption: str) -> bool:
    """Returns whether a run of three words occurs twice."""
    words = tokenize(caption)
    runs = list(zip(words, words[1:], words[2:], strict=False))
    return len(set(runs)) < len(runs)


def report(run: str, judge: str) -> None:
    (member,) = members = open_ensemble([run], None)
    model = TrainedModel(members)
    examples, cached = model.features_of(evaluation_data(member).split("val"), "val")
    written = model.caption_features(cached, DecodingSettings(member.config.decoder.max_length))
    captions = model.for_people(written)
    scores = Scorer([example.captions for example in examples]).scores(captions)

    matcher = Matcher(member.config, preset=judge)
    photos = matcher.photos(examples)
    texts = matcher.stored_captions(captions)
    by_photo = np.stack([photos[example.photo] for example in examples])
    matches = np.stack([texts[caption] for caption in captions]) @ by_photo.T
    found = np.mean(matches.argmax(axis=1) == np.arange(len(matches)))
    print(
        f"{run}: {found:.1%} find their own photo among {len(examples):,}. "
        f"CIDEr {100 * scores['CIDEr']:.1f}, "
        f"{np.mean([len(tokenize(caption)) for caption in captions]):.1f} words, "
        f"{np.mean(list(map(repeats_itself, captions))):.1%} repeat themselves, "
        f"{scores['ends_mid_phrase']:.1%} end mid-phrase."
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="+", metavar="RUN[:STAGE]")
    parser.add_argument("--judge", default=_JUDGE, help="A model of the SigLIP family.")
    options = parser.parse_args()
    for name in options.runs:
        report(name, options.judge)
