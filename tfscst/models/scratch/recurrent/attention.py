"""Additive attention over an image's regions."""

from collections.abc import Callable
from typing import NamedTuple

import tensorflow as tf

from tfscst.models.scratch.recurrent.layers import Linear
from tfscst.models.scratch.recurrent.products import step_product
from tfscst.models.sized_layer import SizedLayer
from tfscst.models.tensors import IMPOSSIBLE

_MOST_WIDENING = 2  # regions are projected in advance if that at most doubles their size


class Regions(NamedTuple):
    """What attention needs of an image, computed once for all of its captions and steps."""

    keys: tf.Tensor
    """W_aI I_i + b: [images, regions, units]."""
    values: tf.Tensor
    """W_I I_i [images, regions, outputs], or I_i itself if attention projects I_t instead."""
    bias: tf.Tensor
    """b_α, or a large negative number where a region is padding: [images, regions]."""


class Attention(SizedLayer):
    """Computes W_I I_t, where I_t = Σ_i α_i I_i is the attended feature.

    Decoders only ever use I_t through a linear map, and W_I Σ_i α_i I_i = Σ_i α_i W_I I_i. So the
    map is applied to the regions, in one large product, and not to I_t at every step. Only where
    that would make the regions much wider, and every step's sum slower, is I_t projected instead.

    Args:
        feature_size: the size of a region's feature.
        units: the size of the hidden state and of the attention layer.
        outputs: the size of W_I I_t.
        locations: the number of regions of a fixed grid, each of which gets a bias; else None.
    """

    def __init__(self, feature_size: int, units: int, outputs: int, locations: int | None) -> None:
        super().__init__(name="attention")
        self.to_key = Linear(feature_size, units, bias=True)
        self.to_value = Linear(feature_size, outputs)
        self.to_query = Linear(units, units)
        self.score = self.add_weight((units,), "glorot_uniform", name="score")
        self.location_bias = (
            self.add_weight((locations,), "zeros", name="location_bias") if locations else None
        )
        self._projects_regions = outputs <= _MOST_WIDENING * feature_size
        self.mark_built(outputs)

    def prepare(self, regions: tf.Tensor, mask: tf.Tensor) -> Regions:
        """Projects regions [images, regions, size], given their mask [images, regions]."""
        bias = tf.where(mask, 0.0 if self.location_bias is None else self.location_bias, IMPOSSIBLE)
        values = self.to_value(regions) if self._projects_regions else regions
        return Regions(self.to_key(regions), values, bias)

    def call(self, regions: Regions, hidden: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Maps h [images, rows, units] to W_I I_t [.., outputs] and α_t [.., regions]."""
        scores = _scores(regions.keys, self.to_query(hidden), tf.convert_to_tensor(self.score))
        weights = tf.nn.softmax(scores + regions.bias[:, None])
        attended = step_product(weights, regions.values)
        return (attended if self._projects_regions else self.to_value(attended)), weights


@tf.custom_gradient
def _scores(
    keys: tf.Tensor, queries: tf.Tensor, w: tf.Tensor
) -> tuple[tf.Tensor, Callable[[tf.Tensor], list[tf.Tensor]]]:
    """Returns w · tanh(key + query): [images, rows, regions].

    Tensors of [images, rows, regions, units] dominate a step's time. This gradient makes half as
    many of them as TensorFlow's own.
    """
    joint = tf.tanh(keys[:, None] + queries[:, :, None])

    def gradients(d_scores: tf.Tensor) -> list[tf.Tensor]:
        d_sum = d_scores[..., None] * (1 - joint * joint)
        d_w = tf.reshape(d_scores, [1, -1]) @ tf.reshape(joint, [-1, joint.shape[-1]])
        return [w * tf.reduce_sum(d_sum, axis=1), w * tf.reduce_sum(d_sum, axis=2), d_w[0]]

    return tf.tensordot(joint, w, axes=1), gradients
