"""Leaves out every token that is padding or finished, for decoders that XLA does not compile."""

import tensorflow as tf

from tfscst.models.tensors import Nest, shape_of


class PackedTokens:
    """Exactly the live tokens, as one flat batch whose size is known only when it runs.

    Args:
        live: booleans of any shape. A tensor of all tokens has that shape, and then further axes.

    Attributes:
        indices: where each live token is in `live`: [tokens, axes of `live`].
    """

    def __init__(self, live: tf.Tensor) -> None:
        self._live, self.indices = live, tf.cast(tf.where(live), tf.int32)

    def take(self, tensors: Nest) -> Nest:
        """Maps each tensor of all tokens to [live tokens, ...]."""
        return tf.nest.map_structure(lambda tensor: tf.gather_nd(tensor, self.indices), tensors)

    def put_back(self, values: tf.Tensor) -> tf.Tensor:
        """Maps [live tokens, ...] to a tensor of all tokens, with zeros for the others."""
        shape = [*shape_of(self._live), *shape_of(values)[1:]]
        spread = tf.scatter_nd(self.indices, values, shape)
        spread.set_shape([*self._live.shape, *values.shape[1:]])
        return spread
