"""HSG's teacher (Wu and Mooney 2019): a decoder that starts from an encoding of the references."""

from typing import Any

import tensorflow as tf

from tfscst.models.captions import targets_of
from tfscst.models.decoder import Decoder, Features, InitialState
from tfscst.models.saving import registered
from tfscst.models.scratch.recurrent.layers import LSTM, Linear, WordEmbedding
from tfscst.models.tensors import IMPOSSIBLE, Batch, time_major

_EMBEDDING_SIZE = 300
# The gate starts near 1 / regions, so small embeddings would barely reach the caption LSTM.
_EMBEDDING_RANGE = 2.0


def as_teacher(decoder: Decoder, max_length: int = 20) -> Decoder:
    """Gives an untrained `decoder` a caption encoder, and returns it. Train it by `CrossEntropy`.

    Its batches need `regions` and `references`, of which it reads the first `max_length` words.
    """
    sizes = decoder.words, decoder.feature_size, decoder.units, decoder.depth
    decoder.set_initial_state(CaptionEncoder(*sizes, max_length))
    for layer in decoder.layers:
        if isinstance(layer, LSTM):
            layer.lengthen_memory()  # else the decoder learns to do without the encoder
    return decoder


def check_teacher(decoder: Decoder) -> None:
    """Raises a `ValueError` unless the decoder came from `as_teacher`."""
    if not isinstance(decoder.initial_state, CaptionEncoder):
        raise ValueError("The teacher has no caption encoder. Make it with `as_teacher`.")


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
        self.depth, self.max_length = depth, max_length
        self.embedding = WordEmbedding(vocab_size, _EMBEDDING_SIZE, _EMBEDDING_RANGE)
        self.word_lstm = LSTM(units, _EMBEDDING_SIZE)
        self.to_key = Linear(feature_size, units)
        self.caption_lstm = LSTM(units, _EMBEDDING_SIZE)
        for lstm in (self.word_lstm, self.caption_lstm):
            # From the start, the final state is then a sum over all of the words.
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
    drives = lstm.from_input(inputs)
    zeros = tf.zeros_like(drives[0, ..., : lstm.units])
    hidden, _ = tf.scan(lambda state, drive: lstm(drive, *state), drives, (zeros, zeros))
    return hidden


def _pool_final(states: tf.Tensor, lengths: tf.Tensor) -> tf.Tensor:
    """Returns the maximum, over an image's captions, of the state after the last word."""
    is_last = tf.equal(tf.range(1, states.shape[0] + 1)[:, None, None], lengths)
    least_hidden_value = -1.0
    return tf.reduce_max(tf.where(is_last[..., None], states, least_hidden_value), axis=[0, 2])
