"""The two decoders of Hidden State Guidance (Wu and Mooney 2019).

The teacher starts from an encoding of the image's references. The student estimates that initial
state from the image alone. Either is an ordinary decoder with an `InitialState`.
"""

from typing import Any

import tensorflow as tf

from tfscst.config.decoders import without_hsg
from tfscst.models.captions import targets_of
from tfscst.models.decoder import Decoder, Features, InitialState
from tfscst.models.layers import registered
from tfscst.models.scratch.lstm_layers import LSTM, Linear, WordEmbedding
from tfscst.models.tensors import IMPOSSIBLE, Batch, time_major
from tfscst.models.weights import copy_decoder

_EMBEDDING_SIZE = 300
# The gate starts near 1 / regions, so small embeddings would barely reach the caption LSTM.
_EMBEDDING_RANGE = 2.0


def as_teacher(decoder: Decoder, max_length: int = 20) -> Decoder:
    """Gives an untrained `decoder` a caption encoder, and returns it. Train it by `CrossEntropy`.

    Its batches need `regions` and `references`, of which it reads the first `max_length` words.

    Example:
        >>> teacher = tfscst.as_teacher(tfscst.FC(words=9, feature_size=3, units=8))
        >>> teacher.reads_regions
        True
    """
    _check_unguided(decoder)
    decoder.initial_state = CaptionEncoder(
        vocab_size=decoder.words,
        feature_size=decoder.feature_size,
        units=decoder.units,
        depth=decoder.depth,
        max_length=max_length,
    )
    for layer in decoder.layers:
        if isinstance(layer, LSTM):
            layer.lengthen_memory()  # else the decoder learns to do without the encoder
    return decoder


def as_student(decoder: Decoder, teacher: Decoder | None = None) -> Decoder:
    """Gives `decoder` a state transformation network, and returns it.

    Args:
        teacher: a teacher of the same class and sizes, whose decoder's weights are copied.

    Example:
        >>> teacher = tfscst.as_teacher(tfscst.FC(words=9, feature_size=3, units=8))
        >>> student = tfscst.as_student(tfscst.FC(words=9, feature_size=3, units=8), teacher)
        >>> student.reads_regions
        False
    """
    _check_unguided(decoder)
    decoder.initial_state = StateTransformation(decoder.feature_size, decoder.depth * decoder.units)
    if teacher is not None:
        copy_decoder(teacher, decoder)
    return decoder


def check_teacher(decoder: Decoder) -> None:
    """Raises a `ValueError` unless the decoder came from `as_teacher`."""
    if not isinstance(decoder.initial_state, CaptionEncoder):
        raise ValueError("The teacher has no caption encoder. Make it with `as_teacher`.")


def _check_unguided(decoder: Decoder) -> None:
    if not decoder.supports_hsg:
        raise ValueError(without_hsg(type(decoder).__name__))
    if decoder.initial_state is not None:
        raise ValueError("This decoder is a teacher or a student already. Give a new one.")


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


@registered
class CaptionEncoder(InitialState):
    """Encodes all of an image's captions as one state, weighting words by how well they attend."""

    attends = True
    batch_key = "teacher_state"

    def __init__(
        self,
        vocab_size: int,
        feature_size: int,
        units: int,
        depth: int,
        max_length: int,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.depth = depth
        self.max_length = max_length
        self.embedding = WordEmbedding(vocab_size, _EMBEDDING_SIZE, _EMBEDDING_RANGE)
        self.word_lstm = LSTM(units, _EMBEDDING_SIZE)
        self.to_key = Linear(feature_size, units)
        self.caption_lstm = LSTM(units, _EMBEDDING_SIZE)
        for lstm in (self.word_lstm, self.caption_lstm):
            # With these biases, even an untrained final state remembers all of the words.
            lstm.set_gate_biases(input_gate=-1, forget_gate=3)
        self.mark_built(depth * units)

    def compute(self, decoder: Decoder, features: Features, batch: Batch) -> tf.Tensor:
        captions = targets_of(batch, decoder).cut(positions=self.max_length)
        lengths = tf.reduce_sum(captions.word_mask(decoder.special_tokens.eos), axis=-1)
        return self(features, time_major(captions.ids), tf.cast(lengths, tf.int32))

    def call(self, features: Features, ids: tf.Tensor, lengths: tf.Tensor) -> tf.Tensor:
        """Maps ids [positions, images, captions] of so many words to [images, depth × units]."""
        assert features.mask is not None
        embedded = self.embedding(ids)
        word_states = _read(self.word_lstm, embedded)

        scores = tf.einsum("tiru,iku->tirk", word_states, self.to_key(features.regions))
        attention = tf.nn.softmax(tf.where(features.mask[:, None], scores, IMPOSSIBLE))
        gate = tf.reduce_max(attention, axis=-1, keepdims=True)
        caption_states = _read(self.caption_lstm, gate * embedded)

        layers = [word_states] * (self.depth - 1) + [caption_states]
        return tf.concat([_pool_final(states, lengths) for states in layers], axis=-1)


def _read(lstm: LSTM, inputs: tf.Tensor) -> tf.Tensor:
    """Maps `inputs` [positions, images, captions, size] to the hidden state after each."""
    input_terms = lstm.from_input(inputs)
    zeros = tf.zeros_like(input_terms[0, ..., : lstm.units])
    hidden, _ = tf.scan(lambda state, term: lstm(term, *state), input_terms, (zeros, zeros))
    return hidden


def _pool_final(states: tf.Tensor, lengths: tf.Tensor) -> tf.Tensor:
    """Returns the maximum, over an image's captions, of the state after the last word."""
    is_last = tf.equal(tf.range(1, states.shape[0] + 1)[:, None, None], lengths)
    least_hidden_value = -1.0
    return tf.reduce_max(tf.where(is_last[..., None], states, least_hidden_value), axis=[0, 2])
