"""Simulates reviews in several orders, with a dataset's own captions as the reviewer.

The run must have been trained on a part of its dataset, by `data.limit`. A random half of the other
training photos is reviewed, and each gets one of its true captions. To train after every review
would take days, so a stand-in learns: it copies the consensus of the nearest captioned photos. The
score is its mean CIDEr on the validation and test photos, after 25, 50, 100 and 200 reviews.
"""

import argparse
from collections import defaultdict

import numpy as np

from tfscst.support.backend import load_tensorflow

load_tensorflow()
from tfscst.config.decoding import DecodingSettings
from tfscst.data.examples import in_split
from tfscst.data.run_datasets import evaluation_data
from tfscst.inference.review.order import ReviewOrder
from tfscst.inference.trained import TrainedModel
from tfscst.runs.model_refs import open_ensemble
from tfscst.runs.summary import at_unit_length
from tfscst.text.metrics.scorer import Scorer, interval_of_mean
from tfscst.training.trial import consensus

_REVIEWS = (25, 50, 100, 200)
_TRIALS = 20
_NEIGHBOURS = 8


def by_review_order(features: np.ndarray, doubts: np.ndarray, known: np.ndarray) -> list[int]:
    order = ReviewOrder(len(features), known)
    for index, doubt in enumerate(doubts):
        order.add(index, features[index], doubt)
    chosen: list[int] = []
    while len(chosen) < _REVIEWS[-1]:
        worth = order.worth.copy()
        worth[chosen] = -np.inf
        chosen.append(int(worth.argmax()))
        order.mark_reviewed(chosen[-1])
    return chosen


def copied(known: np.ndarray, captions: list[str], asked: np.ndarray) -> list[str]:
    centre = known.mean(axis=0)
    similarity = (asked - centre) @ at_unit_length(known - centre).T
    nearest = np.argsort(-similarity, axis=1)[:, :_NEIGHBOURS]
    return consensus([[captions[index] for index in row] for row in nearest])


def simulate(run: str) -> None:
    (member,) = open_ensemble([run], None)
    model = TrainedModel([member])
    dataset = evaluation_data(member)
    parts = [dataset.split("train"), in_split(dataset.unused, "train")]
    parts.append(in_split(dataset.captioned, "val", "test"))
    cached = [model.features_of(examples, "simulated") for examples in parts]
    seen, pool, scored = (examples for examples, _ in cached)
    of_seen, of_pool, of_scored = (
        features[0].read(range(len(examples)), False)["mean"].astype("f4")
        for examples, features in cached
    )
    settings = DecodingSettings(member.config.decoder.max_length)
    written = model.caption_features(cached[1][1], settings)
    chances = [each.confidence or np.exp(each.mean_log_probability) for each in written]
    doubts = 1 - np.array(chances)
    scorer = Scorer([example.captions for example in scored])
    rng = np.random.default_rng(0)
    ciders = defaultdict(list)
    for _ in range(_TRIALS):
        half = rng.permutation(len(pool))[: len(pool) // 2]
        truths = [rng.choice(pool[index].captions) for index in half]
        known = member.summary.centres
        orders = {
            "random": np.arange(len(half)),
            "doubt": np.argsort(-doubts[half]),
            "distance": by_review_order(of_pool[half], np.ones(len(half)), known),
            "doubt × distance": by_review_order(of_pool[half], doubts[half], known),
        }
        for name, order in orders.items():
            by_count = []
            for count in _REVIEWS:
                features = np.vstack([of_seen, of_pool[half[order[:count]]]])
                captions = [example.captions[0] for example in seen]
                captions += [truths[index] for index in order[:count]]
                by_count.append(
                    np.mean(scorer.cider_by_image(copied(features, captions, of_scored)))
                )
            ciders[name].append(100 * np.array(by_count))
    for name, by_trial in ciders.items():
        gains = np.mean(by_trial, axis=1) - np.mean(ciders["random"], axis=1)
        low, high = interval_of_mean(gains)
        print(f"{name}: {np.mean(by_trial, axis=0).round(1)}, gain {gains.mean():+.1f}", end=" ")
        print(f"({low:+.1f} to {high:+.1f} over the trials)")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run")
    simulate(parser.parse_args().run)
