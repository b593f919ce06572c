"""The compiled reward against pycocoevalcap's `Cider`, with EOS written out as a word."""

import json
from collections import defaultdict

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from pycocoevalcap.cider.cider import Cider
from tiny_models import padded

from tfscst import CiderD, References, Vocabulary
from tfscst.text.treebank import tokenize
from tfscst.text.vocabulary import EOS, WordCounts

END = "<end>"


def expected_rewards(references, captions):
    """`captions` holds, for each image, some lists of tokens."""
    tokenized = {
        image: [" ".join([*tokenize(caption), END]) for caption in written]
        for image, written in enumerate(references)
    }
    return np.transpose(
        [
            Cider().compute_score(
                tokenized, {i: [" ".join(caption)] for i, caption in enumerate(row)}
            )[1]
            for row in zip(*captions, strict=True)
        ]
    )


def rewards(references, captions, vocabulary, jit_compile=True, batch_size=250):
    tokens = References(references, vocabulary)
    reward = CiderD(tokens)
    if jit_compile:
        reward = tf.function(reward, jit_compile=True, autograph=False)
    ids = {**vocabulary.ids, END: EOS}
    longest = max(1, *(len(caption) for rows in captions for caption in rows))
    rows = padded(
        [[[ids[word] for word in caption] for caption in rows] for rows in captions], longest
    )
    parts = np.array_split(np.arange(len(rows)), -(-len(rows) // batch_size))
    return np.concatenate(
        [
            reward(tf.constant(rows[part]), {"references": tf.constant(tokens.padded(part))})
            for part in parts
        ]
    )


def test_real_captions(real_data):
    by_image = defaultdict(list)
    for entry in json.loads((real_data / "coco/captions_val2017.json").read_text())["annotations"]:
        by_image[entry["image_id"]].append(entry["caption"])
    written = list(by_image.values())[:2000]
    references = [image[1:] for image in written]
    vocabulary = Vocabulary.from_counts(WordCounts(references).words)
    held_out = [
        [word for word in tokenize(captions[0]) if word in vocabulary.ids] for captions in written
    ]
    # Each image's own caption, the same cut off without EOS, and its neighbour's.
    captions = [
        [[*own, END], own[:6], [*held_out[image - 1], END]] for image, own in enumerate(held_out)
    ]
    expected = expected_rewards(references, captions)
    assert expected[:, 0].mean() > 0.5
    np.testing.assert_allclose(rewards(references, captions, vocabulary), expected, atol=1e-5)


# Few words, so that n-grams repeat and match. References also use two outside the vocabulary.
CAPTION = st.builds(
    lambda words, ended: words + [END] * ended,
    st.lists(st.sampled_from("abc"), max_size=9),
    st.booleans(),
)
REFERENCE = st.lists(st.sampled_from("aabbcxy"), max_size=12).map(" ".join)
IMAGE = st.tuples(st.lists(REFERENCE, min_size=1, max_size=6), st.tuples(CAPTION, CAPTION))


@given(st.lists(IMAGE, min_size=1, max_size=5))
def test_repeats_empty_captions_rare_words_and_uneven_references(images):
    references, captions = zip(*images, strict=True)
    found = rewards(references, captions, Vocabulary("abc"), jit_compile=False)
    np.testing.assert_allclose(found, expected_rewards(references, captions), atol=1e-5)


def test_a_vocabulary_of_100_000_words():
    """Ids that are equal in their low 15 or 16 bits must not be taken for each other."""
    vocabulary = Vocabulary([f"w{index}" for index in range(100_000)])
    pool = [f"w{low + high}" for low in (0, 1, 1695) for high in (0, 2**15, 2**16, 2**16 + 2**15)]
    chance = np.random.default_rng(0)
    references = [
        [" ".join(chance.choice(pool, chance.integers(3, 12))) for _ in range(1 + image % 4)]
        for image in range(200)
    ]
    captions = [
        [[*image[0].split()[1:], END], chance.choice(pool, 8).tolist(), []] for image in references
    ]
    expected = expected_rewards(references, captions)
    assert expected[:, 0].mean() > 2
    np.testing.assert_allclose(rewards(references, captions, vocabulary), expected, atol=1e-5)


def test_ending_where_the_reference_ends_earns_more():
    references = [["a dog runs"], ["a cat sleeps"], ["two birds"]]
    vocabulary = Vocabulary(list(WordCounts(references).words))
    words = ["a", "dog", "runs"]
    captions = [[[*words, END], words, [*words, "a", END]]] * 3
    ended, cut_off, dangling = rewards(references, captions, vocabulary)[0]
    assert ended == pytest.approx(10)
    assert max(cut_off, dangling) < 7


def test_rare_words_of_other_references_keep_their_training_ids():
    vocabulary = Vocabulary(["a"])
    training = References([["a yak"], ["a gnu"]], vocabulary)
    other = References([["emu gnu"]], vocabulary, like=training)
    assert training.padded([0, 1]).tolist() == [[[4, 5, EOS]], [[4, 6, EOS]]]
    assert other.padded([0]).tolist() == [[[7, 6, EOS]]]
