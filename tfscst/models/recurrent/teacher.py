"""HSG's teacher (Wu and Mooney 2019): a decoder that starts from an encoding of the references."""

import tensorflow as tf

from tfscst.models.decoder import Decoder, Features, InitialState
from tfscst.models.recurrent.attention import MASKED
from tfscst.models.recurrent.layers import LSTM, Linear, WordEmbedding
from tfscst.text.vocabulary import EOS, PAD, UNKNOWN

_EMBEDDING_SIZE = 300
# The gate starts near 1 / regions, so small embeddings would barely reach the caption LSTM.
_EMBEDDING_RANGE = 2.0


def as_teacher(decoder: Decoder, max_length: int = 20) -> Decoder:
    """Gives an untrained `decoder` a caption encoder, and returns it. Train it by `CrossEntropy`.

    Its batches need `regions` and `references`, of which it reads the first `max_length` words.
    """
    decoder.set_initial_state(CaptionEncoder(decoder, max_length))
    for layer in decoder.layers:
        if isinstance(layer, LSTM):
            layer.lengthen_memory()  # else the decoder learns to do without the encoder
    return decoder


def check_teacher(decoder: Decoder) -> None:
    if not isinstance(decoder.initial_state, CaptionEncoder):
        raise ValueError("The teacher has no caption encoder. Make it with `as_teacher`.")


class CaptionEncoder(InitialState):
    attends = True
    batch_key = "teacher_state"

    def __init__(self, decoder: Decoder, max_length: int) -> None:
        super().__init__()
        self.words, self.depth, self.max_length = decoder.words, decoder.depth, max_length
        self.embedding = WordEmbedding(decoder.words, _EMBEDDING_SIZE, _EMBEDDING_RANGE)
        self.word_lstm = LSTM(decoder.units, _EMBEDDING_SIZE)
        self.to_key = Linear(decoder.feature_size, decoder.units)
        self.caption_lstm = LSTM(decoder.units, _EMBEDDING_SIZE)
        for lstm in (self.word_lstm, self.caption_lstm):
            # From the start, the final state is then a sum over all of the words.
            lstm.set_gate_biases(input_gate=-1, forget_gate=3)
        self.built = True

    def call(self, features: Features, references: tf.Tensor) -> tf.Tensor:
        """Below, axes are [positions, images, references, ...]."""
        assert features.mask is not None
        words = tf.transpose(tf.cast(references[:, :, : self.max_length], tf.int32), [2, 0, 1])
        embedded = self.embedding(tf.where(words < self.words, words, UNKNOWN))
        word_states = _read(self.word_lstm, embedded)

        scores = tf.einsum("tiru,iku->tirk", word_states, self.to_key(features.regions))
        attention = tf.nn.softmax(tf.where(features.mask[:, None], scores, MASKED))
        gate = tf.reduce_max(attention, axis=-1, keepdims=True)
        caption_states = _read(self.caption_lstm, gate * embedded)

        lengths = tf.reduce_sum(tf.cast((words != PAD) & (words != EOS), tf.int32), axis=0)
        states = [word_states] * (self.depth - 1) + [caption_states]
        return tf.concat([_pool_final(it, lengths) for it in states], axis=-1)


def _read(lstm: LSTM, inputs: tf.Tensor) -> tf.Tensor:
    """Maps `inputs` [positions, images, references, n] to the hidden state after each."""
    drives = lstm.from_input(inputs)
    zeros = tf.zeros_like(drives[0, ..., : lstm.units])
    hidden, _ = tf.scan(lambda state, drive: lstm(drive, *state), drives, (zeros, zeros))
    return hidden


def _pool_final(states: tf.Tensor, lengths: tf.Tensor) -> tf.Tensor:
    """Returns the maximum, over an image's references, of the state after the last word."""
    is_last = tf.equal(tf.range(1, states.shape[0] + 1)[:, None, None], lengths)
    least = -1.0  # of a hidden state
    return tf.reduce_max(tf.where(is_last[..., None], states, least), axis=[0, 2])
