"""HSG's student: a decoder that estimates the teacher's initial state from the image alone."""

from typing import Any

import tensorflow as tf

from tfscst.models.decoder import Decoder, Features, InitialState
from tfscst.models.saving import registered
from tfscst.models.scratch.recurrent.layers import Linear
from tfscst.models.tensors import Batch
from tfscst.models.weights import copy_decoder


def as_student(decoder: Decoder, teacher: Decoder | None = None) -> Decoder:
    """Gives `decoder` a state transformation network, and returns it.

    Args:
        teacher: a teacher of the same class and sizes, whose decoder's weights are copied.
    """
    decoder.set_initial_state(
        StateTransformation(decoder.feature_size, decoder.depth * decoder.units)
    )
    if teacher is not None:
        copy_decoder(teacher, decoder)
    return decoder


@registered
class StateTransformation(InitialState):
    """Two dense layers that map the mean feature to an initial state of `size`."""

    def __init__(self, feature_size: int, size: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.first = Linear(feature_size, size, bias=True)
        self.second = Linear(size, size, bias=True)
        # A random layer would add noise that few images are not enough to train away.
        self.second.kernel.assign(tf.zeros([size, size]))
        self.mark_built(size)

    def compute(self, decoder: Decoder, features: Features, batch: Batch) -> tf.Tensor:
        return self(features.mean)

    def call(self, mean: tf.Tensor) -> tf.Tensor:
        return self.second(tf.nn.relu(self.first(mean)))
