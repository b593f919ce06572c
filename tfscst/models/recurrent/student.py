"""HSG's student: a decoder that estimates the teacher's initial state from the image alone."""

import tensorflow as tf

from tfscst.models.decoder import Decoder, Features, InitialState
from tfscst.models.recurrent.layers import Linear
from tfscst.models.weights import copy_decoder


def as_student(decoder: Decoder, teacher: Decoder | None = None) -> Decoder:
    """Gives `decoder` a state transformation network, and returns it.

    Args:
        teacher: of the same class and sizes. Its decoder's weights are copied.
    """
    decoder.set_initial_state(StateTransformation(decoder))
    if teacher is not None:
        copy_decoder(teacher, decoder)
    return decoder


class StateTransformation(InitialState):
    def __init__(self, decoder: Decoder) -> None:
        super().__init__()
        size = decoder.depth * decoder.units
        self.first = Linear(decoder.feature_size, size, bias=True)
        self.second = Linear(size, size, bias=True)
        # A random layer would add noise that few images are not enough to train away.
        self.second.kernel.assign(tf.zeros([size, size]))
        self.built = True

    def call(self, features: Features, references: tf.Tensor | None) -> tf.Tensor:
        return self.second(tf.nn.relu(self.first(features.mean)))
