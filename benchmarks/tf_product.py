"""The large product that measures TensorFlow's rate, as XLA compiles it."""

from functools import cache

import tensorflow as tf
from worker import PRODUCT_SIDE

_squared = tf.function(lambda matrix: matrix @ matrix, jit_compile=True, autograph=False)
_matrix = cache(lambda: tf.random.normal([PRODUCT_SIDE] * 2))


def large_product() -> float:
    return float(_squared(_matrix())[0, 0])
