import numpy as np
import pytest
import tensorflow as tf

from tfscst.models.randomness import Dropout, Purpose, StatelessRng, TokenDropout


def test_draws_depend_on_seed_step_and_example_and_not_on_the_batch_or_xla():
    def draw(seed, step, examples, jit_compile=False):
        def uniform(step, examples):
            return StatelessRng(seed, step, examples).uniform(Purpose.TOKEN, 3, 2)

        function = tf.function(uniform, jit_compile=jit_compile)
        return function(tf.constant(step), tf.constant(examples)).numpy()

    draws = draw(0, 5, [7, 8, 9])
    assert len(np.unique(draws)) == draws.size
    np.testing.assert_array_equal(draw(0, 5, [9, 7], jit_compile=True), draws[[2, 0]])
    assert not np.isin([draw(1, 5, [7, 8, 9]), draw(0, 6, [7, 8, 9])], draws).any()


def test_dropout_keeps_the_mean_and_drops_units_independently():
    keys = StatelessRng(0, 0, tf.range(50)).bits(Purpose.STEP_DROPOUT, 4, 10)

    def two_masks():
        dropout = Dropout(keys)
        return tf.stack([dropout(tf.ones([50, 4, 10, 64]), 0.2) for _ in range(2)])

    masks = two_masks().numpy()
    np.testing.assert_array_equal(tf.function(two_masks, jit_compile=True)(), masks)
    assert np.unique(masks).tolist() == [0, 1.25]
    assert masks.mean() == pytest.approx(1, abs=0.005)
    for axis in range(masks.ndim):  # between calls, images, rows, positions and units
        assert abs(np.corrcoef(masks.ravel(), np.roll(masks, 1, axis).ravel())[0, 1]) < 0.01


def test_the_greedy_row_has_no_dropout():
    keys = StatelessRng(0, 0, tf.range(3)).bits(Purpose.STEP_DROPOUT, 2, 4)
    masks = TokenDropout(keys=keys).with_plain_row().at(1)(tf.ones([3, 3, 40]), 0.5).numpy()
    assert (masks[:, 2] == 1).all()
    np.testing.assert_array_equal(masks[:, :2], Dropout(keys)(tf.ones([3, 2, 4, 40]), 0.5)[:, :, 1])
