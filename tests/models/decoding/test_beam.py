from itertools import product

import numpy as np
import pytest
import tensorflow as tf
from tiny_models import (
    SHIPPED,
    Bigrams,
    as_tensors,
    ban,
    caption_log_probability,
    features,
    padded,
    plain_greedy,
    plain_logits,
    tiny,
)

from tfscst import Att2all, beam_search
from tfscst.text.vocabulary import BOS, EOS, PAD


def search(decoder, batch, *args, use_xla=False, **kwargs):
    def function(batch):
        return beam_search(decoder, batch, *args, **kwargs)

    if use_xla:
        function = tf.function(function, jit_compile=True, autograph=False)
    return [tensor.numpy() for tensor in function(as_tensors(batch))]


def trimmed(ids):
    ids = [int(token) for token in ids if token != PAD]
    return ids[: ids.index(EOS) + 1] if EOS in ids else ids


@pytest.mark.parametrize("kind", SHIPPED)
def test_a_beam_of_one_is_greedy(kind):
    decoder, batch = tiny(kind, seed=3), features(20)
    ids, _ = search(decoder, batch, 1, 6)
    expected = [trimmed(row) for row in plain_greedy(decoder, batch, 6)[:, :, 0].T]
    assert [[word for word in row if word != PAD] for row in ids[:, 0]] == expected


@pytest.mark.parametrize("kind", SHIPPED)
def test_a_wide_beam_without_pruning_is_exhaustive_search(kind):
    decoder, batch = tiny(kind, words=7), features(4)
    captions = [[*words, EOS] for length in range(4) for words in product((4, 5, 6), repeat=length)]
    words = padded([captions] * 4, 4).transpose(2, 0, 1)
    exact = caption_log_probability(ban(plain_logits(decoder, batch, words)), words).numpy()

    ids, scores = search(decoder, batch, 4 * 27, 4, top=10, margin=1e6, use_xla=True)
    for image in range(4):
        ranked = np.argsort(-exact[image])[:10]
        assert [trimmed(row) for row in ids[image]] == [captions[row] for row in ranked]
        np.testing.assert_allclose(scores[image], exact[image, ranked], atol=1e-4)


def test_results_do_not_depend_on_the_batch():
    decoder, batch = tiny(Att2all, seed=2), features(6)
    ids, scores = search(decoder, batch, 3, 8, top=2)
    assert len({len(trimmed(row)) for row in ids[:, 0]}) > 1
    alone = tf.function(lambda batch: beam_search(decoder, batch, 3, 8, top=2), autograph=False)
    for image in range(6):
        found = alone(
            {name: tf.constant(array[image : image + 1]) for name, array in batch.items()}
        )
        np.testing.assert_array_equal(found.ids[0], ids[image])
        np.testing.assert_allclose(found.scores[0], scores[image], atol=1e-4)


@pytest.mark.parametrize("width", [1, 3])
def test_a_model_that_never_ends_still_gives_its_best_caption(width):
    decoder = Bigrams({BOS: {4: 0.7, 5: 0.3}, 4: {5: 0.9, 4: 0.1}, 5: {4: 0.8, 5: 0.2}})
    ids, scores = search(decoder, features(1), width, 4)
    assert ids.tolist() == [[[4, 5, 4, 5]]]
    assert scores[0, 0] == pytest.approx(np.log(0.7 * 0.9 * 0.8 * 0.9), abs=1e-5)


def test_a_beam_finds_what_greedy_misses_and_a_finished_caption_keeps_its_score():
    decoder = Bigrams(
        {BOS: {4: 0.6, 5: 0.4}, 4: {6: 0.55, 7: 0.45}, 5: {EOS: 1}, 6: {7: 1}, 7: {EOS: 1}}
    )
    assert trimmed(search(decoder, features(1), 1, 6)[0][0, 0]) == [4, 6, 7, EOS]
    ids, scores = search(decoder, features(1), 2, 6, top=2)
    assert [trimmed(row) for row in ids[0]] == [[5, EOS], [4, 6, 7, EOS]]
    np.testing.assert_allclose(np.exp(scores[0]), [0.4, 0.6 * 0.55], rtol=1e-5)


@pytest.mark.parametrize(("gap", "kept"), [(4.9, True), (5.1, False)])
def test_hypotheses_more_than_5_below_the_best_are_dropped(gap, kept):
    decoder = Bigrams({BOS: {4: 1, 5: np.exp(-gap)}, 4: {4: 1}, 5: {EOS: 1}})
    ids, _ = search(decoder, features(1), 2, 3)
    assert trimmed(ids[0, 0]) == ([5, EOS] if kept else [4, 4, 4])
