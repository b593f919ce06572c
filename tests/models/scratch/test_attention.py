import numpy as np
import pytest
import tensorflow as tf

from tfscst.models.scratch.lstm_layers import Attention


@pytest.mark.parametrize("outputs", [3, 30], ids=["regions projected", "their sum projected"])
def test_either_order_of_the_products_gives_the_projected_attended_feature(outputs):
    rng, layer = np.random.default_rng(0), Attention(7, 5, outputs, num_regions=None)
    regions, hidden = (rng.normal(size=shape).astype("f4") for shape in [(2, 4, 7), (2, 3, 5)])
    prepared = layer.prepare(tf.constant(regions), tf.ones([2, 4], tf.bool))
    assert prepared.values.shape[-1] == min(outputs, 7)
    found, weights = layer(prepared, tf.constant(hidden))
    wanted = weights.numpy() @ regions @ layer.to_value.kernel.numpy()
    np.testing.assert_allclose(found, wanted, atol=1e-5)
