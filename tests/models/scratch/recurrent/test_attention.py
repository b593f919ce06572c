import numpy as np
import pytest
import tensorflow as tf

from tfscst.models.scratch.recurrent import attention


def test_the_attentions_own_gradient_is_that_of_its_formula():
    """The plain loops of the other tests share it, so it is checked here."""
    rng = np.random.default_rng(0)
    *inputs, upstream = (
        tf.constant(rng.normal(size=shape), tf.float32)
        for shape in [(2, 4, 5), (2, 3, 5), (5,), (2, 3, 4)]
    )
    keys, queries, w = inputs
    with tf.GradientTape(persistent=True) as tape:
        tape.watch(inputs)
        ours = attention._scores(*inputs)
        plain = tf.einsum("irku,u->irk", tf.tanh(keys[:, None] + queries[:, :, None]), w)
    gradients = (tape.gradient(scores, inputs, upstream) for scores in (ours, plain))
    for found, wanted in zip(*gradients, strict=True):
        np.testing.assert_allclose(found, wanted, atol=1e-5)


@pytest.mark.parametrize("outputs", [3, 30], ids=["regions projected", "their sum projected"])
def test_either_order_of_the_products_gives_the_projected_attended_feature(outputs):
    rng, layer = np.random.default_rng(0), attention.Attention(7, 5, outputs, locations=None)
    regions, hidden = (rng.normal(size=shape).astype("f4") for shape in [(2, 4, 7), (2, 3, 5)])
    prepared = layer.prepare(tf.constant(regions), tf.ones([2, 4], tf.bool))
    assert prepared.values.shape[-1] == min(outputs, 7)
    found, weights = layer(prepared, tf.constant(hidden))
    wanted = weights.numpy() @ regions @ layer.to_value.kernel.numpy()
    np.testing.assert_allclose(found, wanted, atol=1e-5)
