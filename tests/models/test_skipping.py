"""Full-size models skip dead rows and repeated words. Here tiny ones are made to do so too."""

import numpy as np
import pytest
import tensorflow as tf
import test_gradients
import test_guidance
from tiny_models import UsersGRU, as_tensors, features, tiny

from tfscst import FC, Att2all, Att2in, UpDown, beam_search
from tfscst.decoding import live_rows
from tfscst.decoding.distinct_words import embed_distinct, embed_for_gradient
from tfscst.decoding.live_rows import LiveRows


@pytest.fixture
def skipping(monkeypatch):
    monkeypatch.setattr(live_rows, "_LEAST_SAVING", 1)


@pytest.mark.usefixtures("skipping")
def test_every_count_of_live_rows_gets_the_smallest_size_that_holds_it():
    chance = np.random.default_rng(0)
    inputs, matrix = (tf.constant(chance.normal(size=it), tf.float32) for it in [(4, 3, 5), (5, 2)])
    product = tf.function(lambda live: LiveRows(live).product(inputs, matrix), jit_compile=True)
    for count in range(13):
        live = chance.permutation(12).reshape(4, 3) < count
        found = product(live).numpy()
        np.testing.assert_allclose(found[live], (inputs @ matrix).numpy()[live], atol=1e-5)
        assert found.any(axis=-1).sum() == max(3, -(-count // 3) * 3)


@pytest.mark.usefixtures("skipping")
def test_chunks_hold_each_live_row_once():
    chance = np.random.default_rng(0)
    values = tf.constant(chance.uniform(1, 2, (4, 3, 2)), tf.float32)

    def copy(front):
        return front.put_back(front.take(values))

    total = tf.function(lambda live: LiveRows(live).sum(copy, cost=1), jit_compile=True)
    for count in range(13):
        live = chance.permutation(12).reshape(4, 3) < count
        found = total(live).numpy()
        np.testing.assert_array_equal(found[live], values.numpy()[live])
        assert found.any(axis=-1).sum() == -(-count // 2) * 2


@pytest.mark.usefixtures("skipping")
@pytest.mark.parametrize(("kind", "shape"), [(FC, (2, 3, 2)), (UsersGRU, (5, 3, 2))])
def test_embedding_each_word_once_changes_no_value_or_gradient(kind, shape):
    """With fewer tokens than the vocabulary has words, and with more."""
    decoder, chance = tiny(kind, words=20), np.random.default_rng(0)

    def with_gradients(embed, words):
        with tf.GradientTape() as tape:
            embedded = embed(words)
            loss = tf.reduce_sum(tf.sin(embedded + tf.range(2.0)[:, None]))
        weights = [it.value for it in decoder.trainable_weights]
        found = tape.gradient(loss, weights, unconnected_gradients="zero")
        return [embedded, *map(tf.convert_to_tensor, found)]

    @tf.function(jit_compile=True, autograph=False)
    def tuned(words):
        _, *gradients = with_gradients(lambda it: embed_for_gradient(decoder, it), words)
        return [embed_distinct(decoder, words), *gradients]

    for distinct in range(1, 21):
        words = tf.constant(np.resize(chance.permutation(20)[:distinct], shape), tf.int32)
        for found, plain in zip(tuned(words), with_gradients(decoder.embed, words), strict=True):
            np.testing.assert_allclose(found, plain, atol=1e-4)


@pytest.mark.usefixtures("skipping")
@pytest.mark.parametrize(
    ("check", "argument"),
    [
        (test_gradients.test_cross_entropy_matches_plain_differentiation, FC),
        (test_gradients.test_scst_samples_from_and_differentiates_one_distribution, Att2in),
        *(
            pytest.param(*it, marks=pytest.mark.slow)
            for it in [
                (test_gradients.test_cross_entropy_matches_plain_differentiation, UsersGRU),
                (
                    test_gradients.test_scheduled_sampling_reads_its_own_words_but_predicts_the_references,
                    "sample",
                ),
                (test_guidance.test_guided_xe_has_both_decoders_read_the_same_words, UpDown),
                (test_guidance.check_by_enumeration, Att2all),
            ]
        ),
    ],
)
def test_losses_and_gradients_still_match_the_plain_ones(check, argument):
    check(argument)


@pytest.mark.parametrize("top", [1, 3])
def test_beam_search_finds_the_same_captions(top, request):
    decoder, batch = tiny(Att2all), as_tensors(features(12))
    plain = beam_search(decoder, batch, 4, 6, top, margin=1.5)
    request.getfixturevalue("skipping")
    ids, scores = beam_search(decoder, batch, 4, 6, top, margin=1.5)
    np.testing.assert_array_equal(ids, plain.ids)
    np.testing.assert_allclose(scores, plain.scores, rtol=1e-5)


@pytest.mark.usefixtures("skipping")
def test_a_gpu_computes_every_row(monkeypatch):
    rows = LiveRows(tf.constant([True, False, False, False]))
    assert rows.skips(cost=1)
    monkeypatch.setattr(tf.config, "list_logical_devices", lambda kind: [kind])
    assert not rows.skips(cost=1)
