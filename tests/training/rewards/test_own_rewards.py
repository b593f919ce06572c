"""Users' reward classes: their options, their set-up, and what they learn of each caption."""

import sys
from pathlib import Path

import numpy as np
import pytest
from tiny_models import padded

from tfscst import Bleu, InputError, References, SelfCritical, TrainingError, Vocabulary
from tfscst.config.loading import load_config
from tfscst.models.smolvlm.tokenizer import SubwordTokenizer
from tfscst.text.vocabulary import EOS
from tfscst.training.rewards.base import RewardContext, RewardPhoto
from tfscst.training.rewards.building import build_reward, check_rewards

MINE = """
from __future__ import annotations

from tfscst.training.rewards.base import Reward

seen = []

class Length(Reward):
    def __init__(self, limit: int, scale: float = 1.0):
        if limit < 1:
            raise ValueError("limit must be positive")
        self.limit, self.scale = limit, scale

    def setup(self, context):
        self.photos = len(context.training)

    def score(self, captions):
        seen.extend(captions)
        return [self.scale * min(len(each.words), self.limit) / self.photos for each in captions]

class Unfinished(Reward):
    pass

class NoSubclass:
    def score(self, captions):
        return [0] * len(captions)

def count(captions, references, images, word="a"):
    return [caption.split().count(word) for caption in captions]
"""
WRITTEN = [["A dog runs."], ["a cat"]]
WORDS = Vocabulary(["a", "dog", "cat"])
PHOTOS = [RewardPhoto(Path(f"/{at}.jpg"), each, None, at) for at, each in enumerate(WRITTEN)]
CAPTIONS = padded([[[4, 5, 5, EOS]], [[6, EOS]]], 4)
BATCH = {"references": References(WRITTEN, WORDS).padded(range(2)), "example_id": np.arange(2)}


@pytest.fixture(autouse=True)
def mine(tmp_path, monkeypatch):
    (tmp_path / "mine.py").write_text(MINE)
    monkeypatch.syspath_prepend(tmp_path)
    yield __import__("mine")
    del sys.modules["mine"]


def config_with(reward, **stage):
    return load_config("fc", {"data.path": ".", "stages.scst": {"reward": reward, **stage}})


def built(reward, tokenizer=WORDS, photos=PHOTOS, **stage):
    context = RewardContext(tokenizer, [References(WRITTEN, WORDS)], photos)
    return build_reward(config_with(reward, **stage).stages["scst"].reward_terms, context)


def test_classes_and_functions_take_their_options():
    """YAML reads 1e-1 as text, which the annotation turns into a number."""
    length = {"weight": 2, "limit": 2, "scale": "1e-1"}
    reward = built({"mine:Length": length, "mine:count": {"word": "dog"}})
    total, terms = reward.total_and_terms(CAPTIONS, BATCH)
    np.testing.assert_allclose(terms["mine:Length"], [[0.1], [0.05]])
    np.testing.assert_allclose(total, [[2.2], [0.1]])


@pytest.mark.parametrize(
    ("term", "stage"),
    [
        ({"smoothing": True, "eos": False}, {}),
        (1, {"bleu_smoothing": True, "reward_eos": False}),
        ({"eos": False}, {"bleu_smoothing": True, "reward_eos": True}),
    ],
)
def test_a_built_in_rewards_options_default_to_the_stages_keys(term, stage):
    reward = built({"bleu": term}, **stage)
    assert not reward.runs_on_host
    wanted = Bleu(smoothing=True, eos=False)(CAPTIONS, BATCH)
    np.testing.assert_allclose(reward(CAPTIONS, BATCH), wanted, rtol=1e-6)


def test_a_reward_reads_the_models_own_text(mine, smolvlm):
    tokenizer = SubwordTokenizer(smolvlm / "tokenizer.json", 400)
    ids = [*tokenizer.encode("A Dog, isn't it?"), tokenizer.special_tokens.eos]
    built({"mine:Length": {"limit": 9}}, tokenizer)(np.array([[ids]]), {"example_id": [1]})
    assert mine.seen == [("A Dog, isn't it?", ["a", "dog", "is", "n't", "it"], True, PHOTOS[1])]


def test_a_failing_setup_is_named():
    with pytest.raises(TrainingError, match=r"mine:Length raised TypeError: .*mine.py, line \d+"):
        built({"mine:Length": {"limit": 1}}, photos=None)


def test_what_is_shared_is_made_once():
    context, calls = RewardContext(WORDS, []), []
    context.shared(calls.append)
    context.shared(calls.append)
    assert len(calls) == 1


@pytest.mark.parametrize(
    ("reward", "message"),
    [
        ({"mine:Length": {"limt": 3}}, "Length.limt: no such option. Did you mean 'limit'"),
        ({"mine:Length": 1}, "Length: missing a required argument: 'limit'"),
        ({"mine:Length": {"limit": "long"}}, "Length.limit: Input should be a valid integer"),
        ({"mine:Length": {"limit": 0}}, "Length: ValueError: limit must be positive"),
        ({"mine:count": {"images": 1}}, "count.images: no such option"),
        ("mine:Unfinished", "Unfinished: .*abstract.*score"),
        ("mine:NoSubclass", "NoSubclass: give a function of captions, .* or a subclass"),
        ({"cider": {"references": 3}}, "cider.references: no such option"),
        ({"bleu": {"wieght": 3}}, "bleu.wieght: no such option. Did you mean 'weight'"),
        ({"rouge": {"eos": 7}}, "rouge.eos: Input should be a valid boolean"),
    ],
)
def test_bad_options_are_named(reward, message):
    with pytest.raises(InputError, match=f"stages.scst.reward.(mine:)?{message}"):
        check_rewards(config_with(reward), ["xe", "scst"])


def test_the_keras_objective_refuses_a_reward_that_needs_a_run(mine):
    with pytest.raises(ValueError, match="named in a config"):
        SelfCritical(mine.Length(3))
