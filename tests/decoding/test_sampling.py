import numpy as np
import pytest
import tensorflow as tf
from tiny_models import as_tensors, features, tiny

from tfscst import FC
from tfscst.decoding.loop import IMPOSSIBLE, decode
from tfscst.decoding.sampling import FREE, Rollout, sample
from tfscst.models.rng import Purpose, StatelessRng
from tfscst.text.vocabulary import EOS, NEVER_GENERATED, PAD, UNKNOWN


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
    forced = np.full((6, 2, 200), FREE, np.int32)
    forced[0] = UNKNOWN
    draws = StatelessRng(0, 0, tf.range(2)).uniform(Purpose.WORD, 6, 200, 2)
    rollout = Rollout(200, 6, draws=draws, forced=tf.constant(forced))
    ids = decode(decoder, *decoder.begin(as_tensors(features(2))), rollout)[0].ids.numpy()
    after_eos = np.cumsum(ids == EOS, axis=0) - (ids == EOS) > 0
    assert (ids[0] == UNKNOWN).all()
    assert after_eos.any()
    assert (ids[after_eos] == PAD).all()
    assert not np.isin(ids[1:][~after_eos[1:]], NEVER_GENERATED).any()


def test_draws_depend_on_seed_step_and_example_and_not_on_the_batch_or_xla():
    def draw(seed, step, examples, jit_compile=False):
        def uniform(step, examples):
            return StatelessRng(seed, step, examples).uniform(Purpose.WORD, 3, 2)

        function = tf.function(uniform, jit_compile=jit_compile)
        return function(tf.constant(step), tf.constant(examples)).numpy()

    draws = draw(0, 5, [7, 8, 9])
    assert len(np.unique(draws)) == draws.size
    np.testing.assert_array_equal(draw(0, 5, [9, 7], jit_compile=True), draws[:, [2, 0]])
    assert not np.isin([draw(1, 5, [7, 8, 9]), draw(0, 6, [7, 8, 9])], draws).any()
