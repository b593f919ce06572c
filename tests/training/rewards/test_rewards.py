"""BLEU, ROUGE-L and METEOR as rewards against pycocoevalcap, and users' own functions."""

import json
import shutil
from collections import defaultdict
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from gradient_checks import REFERENCES, made_up_reward
from hypothesis import given
from hypothesis import strategies as st
from pycocoevalcap.bleu.bleu import Bleu as TheirBleu
from pycocoevalcap.cider.cider import Cider as TheirCider
from pycocoevalcap.meteor.meteor import Meteor as TheirMeteor
from pycocoevalcap.rouge.rouge import Rouge as TheirRouge
from tiny_models import compiled, features, padded, tiny

from tfscst import FC, Bleu, CiderD, References, RougeL, SelfCritical, TrainingError, Vocabulary
from tfscst.config.stages import RewardTerm
from tfscst.text.metrics.meteor import Meteor
from tfscst.text.vocabulary import EOS, PAD, WordCounts
from tfscst.training.rewards.base import RewardContext, RewardPhoto
from tfscst.training.rewards.building import build_reward
from tfscst.training.rewards.text import FunctionReward, OnText
from tfscst.training.rewards.weighted import WeightedSum

COMPILED = {
    eos: tf.function(
        lambda *given, eos=eos: (Bleu(eos=eos)(*given), RougeL(eos)(*given)),
        jit_compile=True,
        autograph=False,
    )
    for eos in (True, False)
}


def as_texts(ids, eos):
    """Spells each id as a word, for each image's rows. Rows of padding are left out."""
    left_out = (PAD,) if eos else (PAD, EOS)
    return {
        image: [
            " ".join(str(token) for token in row if token not in left_out)
            for row in rows
            if row.any()
        ]
        for image, rows in enumerate(ids)
    }


def assert_sentence_scores(captions, references, eos):
    bleu, rouge = COMPILED[eos](captions, {"references": references})
    for row in range(captions.shape[1]):
        texts = as_texts(references, eos), as_texts(captions[:, row : row + 1], eos)
        wanted = TheirBleu(4).compute_score(*texts, verbose=0)[1][3]
        np.testing.assert_allclose(bleu[:, row], wanted, atol=1e-5)
        np.testing.assert_allclose(rouge[:, row], TheirRouge().compute_score(*texts)[1], atol=1e-5)
    return np.mean(bleu), np.mean(rouge)


@pytest.mark.parametrize("eos", [True, False])
def test_real_captions(real_data, eos):
    by_image = defaultdict(list)
    for entry in json.loads((real_data / "coco/captions_val2017.json").read_text())["annotations"]:
        by_image[entry["image_id"]].append(entry["caption"])
    written = list(by_image.values())[:1000]
    ids = References(written, Vocabulary.from_counts(WordCounts(written).words)).padded(range(1000))
    captions = np.concatenate([ids[:, :1], np.roll(ids[:, :1], 1, axis=0)], axis=1)[..., :14]
    bleu, rouge = assert_sentence_scores(captions, ids[:, 1:], eos)
    assert bleu > 0.03
    assert rouge > 0.25


def sentences(least):
    return st.lists(st.integers(4, 6), min_size=least, max_size=9)


@given(sentences(0), st.lists(sentences(1), min_size=1, max_size=3), st.booleans())
def test_any_caption_of_three_words(caption, references, eos):
    """Repeats, ties in length, and captions that are empty, shorter than four words or cut off."""
    references = [[*row, EOS] for row in references] + [[]] * (3 - len(references))
    assert_sentence_scores(padded([[[*caption, EOS][:8]]], 8), padded([references], 10), eos)


def test_smoothing_adds_one_to_the_longer_ngrams():
    batch = {"references": tf.constant(padded([[[4, 5, 6, 7, 8, EOS]]], 6))}
    caption = tf.constant(padded([[[4, 5, 8, 7, EOS]]], 6))
    precisions = 5 / 5 * (1 + 1) / (4 + 1) * 1 / (3 + 1) * 1 / (2 + 1)
    found = Bleu(smoothing=True)(caption, batch)[0, 0]
    assert float(found) == pytest.approx(precisions**0.25 * np.exp(1 - 6 / 5))
    assert Bleu()(caption, batch)[0, 0] < 1e-6


WRITTEN = [["A dog runs.", "the dog ||| sits"], ["a cat sits"], ["the red bus", "a bus runs"]]
WORDS = Vocabulary(["a", "the", "dog", "cat", "runs", "sits", "bus"])
PHOTOS = [RewardPhoto(Path(f"/{at}.jpg"), each, None, at) for at, each in enumerate(WRITTEN)]
CAPTIONS = padded([[[4, 6, 9, EOS], [4, 6, 9, EOS]], [[5, 7, EOS], [EOS]], [[4, 10, 8, 4]] * 2], 4)
BATCH = {"references": References(WRITTEN, WORDS).padded(range(3)), "example_id": np.arange(3)}


def on_text(function, name):
    return OnText(FunctionReward(function, {}), name, RewardContext(WORDS, [], PHOTOS))


def test_cider_without_eos_is_the_reported_one_and_sums_are_weighted():
    cider = CiderD(References(WRITTEN, WORDS), eos=False)
    texts = as_texts(BATCH["references"], False), as_texts(CAPTIONS[:, :1], False)
    wanted = 2 * TheirCider().compute_score(*texts)[1] + TheirRouge().compute_score(*texts)[1] / 2
    found = WeightedSum({"cider": (2, cider), "rouge": (0.5, RougeL(eos=False))})(CAPTIONS, BATCH)
    np.testing.assert_allclose(found[:, 0], wanted, atol=1e-5)


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("java"), reason="METEOR needs Java")
def test_meteor_gives_pycocoevalcaps_sentence_scores_from_one_process():
    with closing(Meteor()) as meteor:
        context = RewardContext(WORDS, [], PHOTOS, meteor=meteor)
        plain = build_reward([RewardTerm("meteor", options={"eos": False})], context)(
            CAPTIONS, BATCH
        )
        first = meteor._java
        with_eos = build_reward([RewardTerm("meteor")], context)(CAPTIONS, BATCH)
        assert meteor._java is first
    assert first.poll() is not None
    references = [["a dog runs", "the dog sits"], ["a cat sits"], ["the red bus", "a bus runs"]]
    captions = {image: [WORDS.decode(rows[0])] for image, rows in enumerate(CAPTIONS)}
    wanted = TheirMeteor().compute_score(dict(enumerate(references)), captions)[1]
    np.testing.assert_allclose(plain[:, 0], wanted, atol=1e-6)
    assert with_eos[1, 0] > plain[1, 0]
    assert with_eos[2, 0] < plain[2, 0]  # it was cut off


def test_a_users_function_gets_each_distinct_caption_with_its_references_and_photo():
    calls = []

    def words(*arguments):
        calls.append(sorted(zip(*arguments, strict=True)))
        return [len(caption.split()) for caption in arguments[0]]

    found = on_text(words, "m:words")(CAPTIONS, BATCH)
    assert found.numpy().tolist() == [[3, 3], [2, 0], [4, 4]]
    owners = {"": 1, "a bus runs a": 2, "a dog sits": 0, "the cat": 1}
    assert calls == [[(text, WRITTEN[image], f"/{image}.jpg") for text, image in owners.items()]]


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda *_: 1 / 0, r"raised ZeroDivisionError: .*test_rewards.py, line \d+"),
        (lambda *_: exit(3), "raised SystemExit"),
        (lambda *_: [1, np.nan, 1, 1], "returned NaN for '', of /1.jpg"),
        (lambda *_: [1, 1, 1, 1e99], "returned inf"),
        (lambda *_: [1, 2], "returned 2 values for 4 captions"),
        (lambda *_: np.ones((4, 2)), "returned 4×2 values"),
        (lambda *_: None, "returned None, not a number for each"),
        (lambda captions, *_: captions, "not a number for each"),
    ],
)
def test_a_failing_function_is_named(function, message):
    with pytest.raises(TrainingError, match=f"The reward mine:score .*{message}"):
        on_text(function, "mine:score")(CAPTIONS, BATCH)


@pytest.mark.slow
def test_a_step_that_is_split_for_the_host_equals_a_whole_one():
    def on_host(captions, batch):
        return made_up_reward(captions.numpy(), batch)

    on_host.runs_on_host, steps = True, []
    dataset = tf.data.Dataset.from_tensors({**features(3), "references": REFERENCES}).repeat(2)
    for reward in (made_up_reward, on_host):
        captioner = compiled(tiny(FC), SelfCritical(reward, 4, 2))
        captioner.fit(dataset, shuffle=False, verbose=0)
        steps.append(captioner.decoder.to_logits.kernel - tiny(FC).to_logits.kernel)
    assert np.abs(steps[0]).max() > 0.01
    np.testing.assert_allclose(*steps, atol=1e-5)


@pytest.mark.parametrize("on_host", [False, True])
def test_keras_logs_each_term_of_a_sum_without_its_weight(on_host):
    def constant(captions, batch):
        return 3 + 0 * made_up_reward(captions, batch)

    constant.runs_on_host = on_host
    reward = WeightedSum({"made_up": (2, made_up_reward), "my.own:constant": (0.5, constant)})
    captioner = compiled(tiny(FC), SelfCritical(reward, 4, 2), run_eagerly=True, micro_batches=2)
    logs = captioner.fit({**features(3), "references": REFERENCES}, verbose=0).history
    assert logs["reward/my.own:constant"] == pytest.approx([3])
    assert logs["reward"] == pytest.approx([2 * logs["reward/made_up"][0] + 1.5])
