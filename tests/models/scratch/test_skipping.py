"""Full-size models skip finished rows and repeated words. Here tiny ones are made to do so too."""

import numpy as np
import pytest
import tensorflow as tf
from gradient_checks import (
    check_by_enumeration,
    check_cross_entropy,
    check_guided_cross_entropy,
    check_scheduled_sampling,
    check_scst,
)
from tiny_models import UsersGRU, as_tensors, features, tiny

from tfscst import FC, Att2all, Att2in, Transformer, UpDown, beam_search
from tfscst.models.scratch.lstm_layers import RecurrentDecoder
from tfscst.models.skipping import RowSkipper
from tfscst.models.stepper import skipping_product


@pytest.fixture
def skipping(monkeypatch):
    monkeypatch.setattr("tfscst.models.skipping._LEAST_SAVING", 1)


@pytest.mark.usefixtures("skipping")
def test_every_count_of_live_rows_gets_the_smallest_size_that_holds_it():
    rng = np.random.default_rng(0)
    inputs, matrix = (
        tf.constant(rng.normal(size=shape), tf.float32) for shape in [(4, 3, 5), (5, 2)]
    )
    product = tf.function(lambda live: skipping_product(live, inputs, matrix), jit_compile=True)
    for count in range(13):
        live = rng.permutation(12).reshape(4, 3) < count
        found = product(live).numpy()
        np.testing.assert_allclose(found[live], (inputs @ matrix).numpy()[live], atol=1e-5)
        assert found.any(axis=-1).sum() == max(3, -(-count // 3) * 3)


@pytest.mark.usefixtures("skipping")
def test_chunks_hold_each_live_row_once():
    rng = np.random.default_rng(0)
    values = tf.constant(rng.uniform(1, 2, (4, 3, 2)), tf.float32)

    def copy_and_sum(rows):
        return rows.take(values), tf.reduce_sum(rows.take(values))

    chunked = tf.function(
        lambda live: RowSkipper(live, 1).in_chunks(copy_and_sum), jit_compile=True
    )
    for count in range(13):
        live = rng.permutation(12).reshape(4, 3) < count
        found, total = map(np.asarray, chunked(live))
        assert total == pytest.approx(found.sum())
        np.testing.assert_array_equal(found[live], values.numpy()[live])
        assert found.any(axis=-1).sum() == -(-count // 2) * 2


@pytest.mark.usefixtures("skipping")
@pytest.mark.parametrize(("kind", "shape"), [(FC, (2, 3, 2)), (UsersGRU, (5, 3, 2))])
def test_embedding_each_word_once_changes_no_value_or_gradient(kind, shape):
    """With fewer tokens than the vocabulary has words, and with more."""
    decoder, rng = tiny(kind, words=20), np.random.default_rng(0)
    stepper = RecurrentDecoder.make_stepper(decoder, image=None)

    def with_gradients(embed, words):
        with tf.GradientTape() as tape:
            embedded = embed(words)
            loss = tf.reduce_sum(tf.sin(embedded + tf.range(2.0)[:, None]))
        weights = [weight.value for weight in decoder.trainable_weights]
        found = tape.gradient(loss, weights, unconnected_gradients="zero")
        return [embedded, *map(tf.convert_to_tensor, found)]

    @tf.function(jit_compile=True, autograph=False)
    def tuned(words):
        _, *gradients = with_gradients(stepper.embed_for_gradient, words)
        return [stepper.embed(words), *gradients]

    for distinct in range(1, 21):
        words = tf.constant(np.resize(rng.permutation(20)[:distinct], shape), tf.int32)
        for found, plain in zip(tuned(words), with_gradients(decoder.embed, words), strict=True):
            np.testing.assert_allclose(found, plain, atol=1e-4)


@pytest.mark.usefixtures("skipping")
@pytest.mark.parametrize("use_xla", [False, pytest.param(True, marks=pytest.mark.soak)])
@pytest.mark.parametrize(
    ("check", "arguments"),
    [
        (check_cross_entropy, [UsersGRU]),
        (check_scheduled_sampling, [Att2all, "sample"]),
        (check_scst, [Transformer]),
        (check_guided_cross_entropy, [UpDown]),
        (check_by_enumeration, [Att2all, "greedy", True]),
    ],
)
def test_losses_and_gradients_still_match_the_plain_ones(check, arguments, use_xla):
    check(*arguments, use_xla=use_xla)


@pytest.mark.usefixtures("skipping")
@pytest.mark.parametrize(("check", "kind"), [(check_cross_entropy, FC), (check_scst, Att2in)])
@pytest.mark.slow
def test_they_match_in_a_compiled_step(check, kind):
    check(kind, use_xla=True)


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
    needed = tf.constant([True, False, False, False])
    assert RowSkipper(needed, cost=1).smaller_sizes
    monkeypatch.setattr(tf.config, "list_logical_devices", lambda kind: [kind])
    assert not RowSkipper(needed, cost=1).smaller_sizes
