"""Sampling, diverse groups, the length penalty and the constraints."""

from collections import Counter
from itertools import pairwise

import numpy as np
import pytest
import tensorflow as tf
from tiny_models import (
    Bigrams,
    as_tensors,
    ban,
    caption_log_probability,
    every_caption,
    features,
    plain_logits,
    tiny,
)

from tfscst import FC, InputError, Vocabulary
from tfscst.config.decoding import DecodingOptions, DecodingSettings
from tfscst.models.decoding.constraints import constraints_for
from tfscst.models.decoding.searcher import Searcher
from tfscst.models.smolvlm.base_model import PretrainedModel
from tfscst.models.tensors import IMPOSSIBLE
from tfscst.text.vocabulary import BOS, EOS

A, RIVER, WITH, TREES = range(4, 8)
WORDS = Vocabulary(["a", "river", "with", "trees", "by", "fields"])
LOOPING = {
    BOS: {A: 0.9, TREES: 0.1},
    A: {RIVER: 0.7, TREES: 0.2, EOS: 0.1},
    RIVER: {WITH: 0.6, EOS: 0.4},
    WITH: {A: 0.8, TREES: 0.15, EOS: 0.05},
    TREES: {EOS: 0.9, WITH: 0.1},
}


def decode(decoder, batch, max_length, beam=1, top=1, xla=False, **options):
    settings = DecodingSettings(max_length, beam, top, 1e6, DecodingOptions(**options))
    best = Searcher([decoder], settings, constraints_for(settings, WORDS)).best
    batch = {"example_id": np.arange(len(batch["mean"]), dtype="i4")} | batch
    found = tf.function(best, jit_compile=xla, autograph=False)([as_tensors(batch)])
    return found.ids.numpy(), found.log_probability.numpy(), found.mask.numpy()


def written(successors, max_length=7, **options):
    ids, scores, mask = decode(Bigrams(successors), features(1), max_length, **options)
    real = mask[0].any(axis=-1)
    return list(map(WORDS.decode, ids[0][real])), np.exp(scores[0][real]).tolist()


@pytest.mark.parametrize(
    ("options", "caption", "probability"),
    [
        ({}, "a river with a river with a", 0.9 * (0.7 * 0.6 * 0.8) ** 2),
        ({"no_repeat": 2}, "a river with a trees", 0.9 * 0.7 * 0.6 * 0.8 * 0.2 * 0.9),
        ({"no_repeat": 1}, "a river with trees", 0.9 * 0.7 * 0.6 * 0.15 * 0.9),
        ({"finish_phrases": True, "max_length": 4}, "a river with trees", 0.9 * 0.7 * 0.6 * 0.15),
        ({"beam": 3}, "a river", 0.9 * 0.7 * 0.4),
        ({"beam": 3, "min_length": 3}, "a river with a river", 0.9 * 0.7**2 * 0.6 * 0.8 * 0.4),
    ],
)
def test_known_answers_keep_the_models_own_probabilities(options, caption, probability):
    assert written(LOOPING, **options) == ([caption], [pytest.approx(probability, rel=1e-4)])


def test_a_caption_that_no_word_may_extend_ends():
    assert written(LOOPING, no_repeat=1, min_length=6)[0] == ["a river with trees"]


@pytest.mark.parametrize("power", [-1, 1.5])
def test_the_length_penalty_ranks_as_enumeration_does(power):
    decoder, batch = tiny(FC, words=7), features(4)
    words = np.tile(every_caption().transpose(0, 2, 1), (1, 4, 1))
    exact = caption_log_probability(ban(plain_logits(decoder, batch, words)), words).numpy()
    ranked_by = np.where((words == EOS).any(0), exact / (words > 0).sum(0) ** float(power), -1e9)
    ids, scores, _ = decode(decoder, batch, 3, beam=40, top=5, length_penalty=power)
    best = np.argsort(-ranked_by)[:, :5]
    np.testing.assert_array_equal(ids, words[:, 0].T[best])
    np.testing.assert_allclose(scores, np.take_along_axis(exact, best, 1), atol=1e-4)


def test_groups_avoid_each_others_words_and_list_no_caption_twice():
    successors = {
        BOS: {A: 0.7, WITH: 0.3},
        A: {RIVER: 0.5, TREES: 0.5 - 1e-3, EOS: 1e-3},
        WITH: {TREES: 1},
        RIVER: {EOS: 1},
        TREES: {EOS: 1},
    }
    assert written(successors, beam=2, top=2)[0] == ["a river", "a trees"]
    diverse = written(successors, beam=2, top=2, beam_groups=2, xla=True)
    assert diverse == (["a river", "with trees"], pytest.approx([0.35, 0.3], rel=1e-4))
    assert written(successors, beam=2, top=2, beam_groups=2, group_penalty=0)[0] == ["a river"]


@pytest.mark.parametrize(("temperature", "top_p"), [(1, 1), (1.7, 0.8)])
def test_samples_follow_the_exact_distribution(temperature, top_p):
    decoder, one = tiny(FC, words=7), features(1)
    words = every_caption().transpose(0, 2, 1)
    logits = ban(plain_logits(decoder, one, words)).numpy()
    p = np.exp(logits / temperature - (logits / temperature).max(-1, keepdims=True))
    p /= p.sum(-1, keepdims=True)
    likelier = np.where(p[..., None, :] > p[..., None], p[..., None, :], 0).sum(-1)
    kept = np.where(likelier < top_p, logits / temperature, IMPOSSIBLE)
    exact = np.exp(caption_log_probability(kept, words)[0])

    batch = {name: np.repeat(values, 20, axis=0) for name, values in one.items()}
    ids, scores, _ = decode(decoder, batch, 3, sample=1000, temperature=temperature, top_p=top_p)
    counts = Counter(map(tuple, ids.reshape(-1, 3).tolist()))
    captions = list(map(tuple, words[:, 0].T.tolist()))
    shares = np.array([counts[caption] for caption in captions]) / 20_000
    assert np.all(np.abs(shares - exact) <= 4.5 * np.sqrt(exact * (1 - exact) / 20_000) + 1e-9)
    own = dict(zip(captions, caption_log_probability(logits, words).numpy()[0], strict=True))
    np.testing.assert_allclose(scores[0], [own[tuple(row)] for row in ids[0].tolist()], atol=1e-4)


def test_samples_depend_on_the_seed_and_the_photo_alone():
    def samples(example_ids, seed):
        batch = features(len(example_ids)) | {"example_id": np.array(example_ids, "i4")}
        return decode(Bigrams(LOOPING), batch, 7, sample=8, seed=seed)[0].tolist()

    first, second = samples([5, 9], 1)
    assert first != second
    assert samples([9], 1) == [second] != samples([9], 2)


@pytest.mark.parametrize(
    "way", [{"sample": 6, "top_p": 0.95}, {"beam": 4, "top": 4, "beam_groups": 2, "xla": True}]
)
def test_the_constraints_hold_on_a_random_model(way):
    rules = {"no_repeat": 2, "min_length": 3, "finish_phrases": True}
    ids, _, mask = decode(tiny(FC, words=10, seed=1), features(40), 6, **way, **rules)
    captions = [WORDS.scorer_words(row) for row in ids[mask.any(-1)].tolist()]
    assert len(set(map(tuple, captions))) > 10
    for words in captions:
        pairs = list(pairwise(words))
        assert (len(set(pairs)), len(words) >= 3) == (len(pairs), True)
        assert words[-1] not in ("a", "with")


def test_on_subwords_the_constraints_count_words_and_see_past_a_full_stop():
    class Subwords:
        special_tokens = WORDS.special_tokens
        token_bytes = (*[b""] * 4, b" A", b" a", b" riv", b"er", b".")

    def banned(tokens, **options):
        settings = DecodingSettings(6, options=DecodingOptions(**options))
        (processor,) = constraints_for(settings, Subwords())
        ids = tf.constant([[tokens + [0] * (6 - len(tokens))]])
        return np.flatnonzero(processor(tf.zeros([1, 1, 9]), ids, len(tokens)) < 0).tolist()

    assert banned([4, 6, 7], min_length=3) == [EOS, 8]
    assert banned([4, 6, 7], min_length=2) == []
    assert banned([6, 7, 5], finish_phrases=True) == [EOS, 8]
    assert banned([4, 6, 7, 5], no_repeat=2) == [6]


class Pieces:
    """Cuts a text's UTF-8 into tokens of `size` bytes, whatever the characters."""

    special_tokens = WORDS.special_tokens

    def __init__(self, text, size, start=()):
        raw = text.encode()
        pieces = [*start, *(raw[at : at + size] for at in range(0, len(raw), size))]
        self.token_bytes = [b""] * 4 + sorted(set(pieces))
        self.ids = list(map(self.token_bytes.index, pieces))

    def banned(self, count=None, xla=False, **options):
        """Returns the ids that may not follow the first `count` tokens."""
        settings = DecodingSettings(len(self.ids) + 8, options=DecodingOptions(**options))
        (processor,) = constraints_for(settings, self)
        tokens = self.ids[:count]
        ids = tf.constant([[tokens + [0] * (settings.max_length - len(tokens))]])
        call = tf.function(processor.__call__, jit_compile=True) if xla else processor
        logits = call(tf.zeros([1, 1, len(self.token_bytes)]), ids, tf.constant(len(tokens)))
        return np.flatnonzero(logits < 0).tolist()


@pytest.mark.parametrize("size", [1, 2, 5, 99])
@pytest.mark.parametrize(
    ("text", "words"),
    [
        (" 강아지 한 마리가 잔디 위를 달린다.", 6),
        (" 一只狗，在跑。", 5),
        (" น้ำใส", 3),
        (" कुत्ता घास पर", 3),
        (' 𞤀𞤣 "Éric" — 25 🐕 t-shirts', 4),
    ],
)
def test_words_are_counted_however_tokens_cut_their_characters(text, words, size):
    pieces = Pieces(text, size)
    assert EOS not in pieces.banned(min_length=words)
    assert EOS in pieces.banned(min_length=words + 1)


def test_half_a_character_is_no_word():
    pieces = Pieces(" 개 개", 1)
    assert EOS in pieces.banned(-1, xla=True, min_length=2)
    assert EOS not in pieces.banned(xla=True, min_length=2)


def test_a_word_of_byte_tokens_finishes_a_phrase_and_an_emoji_does_not():
    assert EOS not in Pieces(" 김치", 1, [b" with"]).banned(finish_phrases=True)
    assert EOS in Pieces(" 🐕", 1, [b" with"]).banned(finish_phrases=True)


def test_characters_that_share_bytes_are_no_repeat():
    text = " 가 각 간 가 각"  # these differ only in their last byte
    pieces = Pieces(text, 1)
    places = range(len(pieces.ids))
    hit = [place for place in places if pieces.ids[place] in pieces.banned(place, no_repeat=2)]
    assert hit == [places[-1]]


def test_a_repeat_is_caseless_in_any_script():
    pieces = Pieces("", 1, [" Пёс".encode(), " пёс".encode()])
    assert pieces.banned(1, no_repeat=1) == [4, 5]


def test_a_pretrained_tokenizer_marks_where_words_start(smolvlm):
    tokenizer = PretrainedModel.open(str(smolvlm)).tokenizer
    assert b"".join(tokenizer.token_bytes[id_] for id_ in tokenizer.encode("A cat.")) == b" A cat."


@pytest.mark.parametrize(
    ("defaults", "given", "top", "wanted"),
    [
        ({"beam": 3, "no_repeat": 2}, {"beam": None, "no_repeat": 0}, None, {"beam": 3}),
        ({"beam": 3}, {"temperature": 0.5}, None, {"sample": 1, "temperature": 0.5}),
        ({"sample": 2}, {"beam": 1}, None, {}),
        ({}, {"beam_groups": 3}, 4, {"beam": 6, "beam_groups": 3}),
        ({"beam": 4, "beam_groups": 2}, {"beam": 3}, None, {"beam": 3}),
    ],
)
def test_options_override_a_configs_defaults(defaults, given, top, wanted):
    assert DecodingOptions(**defaults).overridden(given, top) == DecodingOptions(**wanted)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"sample": 2, "beam": 3}, "--sample draws captions at random, and --beam searches"),
        ({"beam": 5, "beam_groups": 2}, "needs a beam that it divides"),
        ({"top_p": 1.5}, "--top-p is 1.5"),
        ({"temperature": 0}, "--temperature is 0"),
        ({"no_repeats": 2}, "Did you mean 'no_repeat'"),
    ],
)
def test_bad_options_are_named(given, message):
    with pytest.raises(InputError, match=message):
        DecodingOptions().overridden(given)
