import numpy as np

from tfscst.models.layers import Standardizer


def test_standardizing_centres_channels_and_does_not_magnify_a_silent_one():
    values = np.random.default_rng(0).normal([5, -2, 0], [2, 2, 0], (400, 3)).astype("f4")
    layer = Standardizer(3)
    layer.adapt(np.array_split(values, 7))
    result = layer(values).numpy()
    np.testing.assert_allclose(result.mean(axis=0), 0, atol=1e-4)
    np.testing.assert_allclose(result.std(axis=0), [1, 1, 0], atol=0.05)
    assert layer.scale[2] < 5 * layer.scale[0]
    layer.adapt([values], deviation=0.25)
    np.testing.assert_allclose(layer(values), result / 4, atol=1e-5)
