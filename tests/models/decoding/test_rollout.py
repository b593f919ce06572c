import numpy as np
import pytest
import tensorflow as tf
from tiny_models import as_tensors, features, tiny

from tfscst import FC
from tfscst.config.decoding import DecodingSettings
from tfscst.models.decoding.beam import search
from tfscst.models.decoding.loop import FREE
from tfscst.models.decoding.rollout import Rollout, generate, random_sampler, sample
from tfscst.models.randomness import StatelessRng
from tfscst.models.tensors import IMPOSSIBLE
from tfscst.text.vocabulary import EOS, PAD, UNKNOWN, WORD_TOKENS


@pytest.mark.parametrize("words", [5, 9, 11])
def test_an_even_grid_of_draws_gives_each_word_its_probability(words):
    logits = np.random.default_rng(words).normal(size=words).astype("f4")
    logits[[0, 3]] = IMPOSSIBLE
    ticks = (np.arange(400, dtype="f4") + 0.5) / 400
    draws = np.stack(np.meshgrid(ticks, ticks), axis=-1)
    ids = sample(tf.broadcast_to(logits, [400, 400, words]), tf.constant(draws)).numpy()
    shares = np.bincount(ids.ravel(), minlength=words) / ids.size
    np.testing.assert_allclose(shares, tf.nn.softmax(logits), atol=0.004)
    assert shares[0] == shares[3] == 0


def test_the_extreme_draws_never_pick_an_impossible_word():
    logits = tf.constant([[[IMPOSSIBLE, IMPOSSIBLE, 0.0, IMPOSSIBLE, 0.0, IMPOSSIBLE, -200.0]] * 2])
    draws = tf.constant([[[0.0, 0.0], [np.nextafter(np.float32(1), 0)] * 2]])
    assert sample(logits, draws).numpy().tolist() == [[2, 4]]


def test_a_forced_prefix_may_hold_the_unknown_token_but_its_completion_may_not():
    decoder = tiny(FC)
    prefix = tf.constant([[[UNKNOWN, *[FREE] * 5]]])
    rollout = Rollout(
        200, 6, random_sampler(StatelessRng(0, 0, tf.range(2)), 200, 6), prefix=prefix
    )
    captions = generate(decoder, decoder.begin(as_tensors(features(2))), rollout)
    ids = captions.ids.numpy()
    after_eos = np.cumsum(ids == EOS, axis=-1) - (ids == EOS) > 0
    assert (ids[..., 0] == UNKNOWN).all()
    assert after_eos.any()
    assert (ids[after_eos] == PAD).all()
    assert not np.isin(ids[..., 1:][~after_eos[..., 1:]], WORD_TOKENS.banned).any()
    np.testing.assert_array_equal(captions.mask, ~after_eos)
    np.testing.assert_array_equal(captions.sampled_mask, ~after_eos & (np.arange(6) > 0))


def test_a_processor_sees_each_rows_tokens_so_far():
    def never_twice(logits, ids, position):
        is_used = tf.reduce_any(tf.equal(ids[..., None], tf.range(9)), axis=2)
        return tf.where(is_used | tf.equal(tf.range(9), EOS), IMPOSSIBLE, logits)

    decoder = tiny(FC)
    image = decoder.begin(as_tensors(features(3)))
    greedy = generate(decoder, image, Rollout(1, 5, processors=(never_twice,)))
    searched = search(decoder.make_stepper(image), DecodingSettings(5, beam=3), [never_twice])
    for captions in (greedy, searched):
        assert np.sort(captions.ids[:, 0]).tolist() == [[4, 5, 6, 7, 8]] * 3
