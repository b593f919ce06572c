"""Hidden State Guidance (Wu and Mooney 2019): L_t = ‖h_t - h̃_t‖² between student and teacher.

Tensors of words are [positions, images, rows].
"""

from dataclasses import dataclass
from typing import NamedTuple

import tensorflow as tf

from tfscst.decoding.sampling import read_words
from tfscst.models.decoder import Batch, Decoder
from tfscst.models.recurrent.teacher import check_teacher
from tfscst.text.vocabulary import PAD


class StateLosses(NamedTuple):
    """[1 + positions, images, rows]: the initial state, and then the one that writes each word."""

    values: tf.Tensor
    """L_t, and 0 past a row's end."""
    present: tf.Tensor

    def after_each_word(self) -> tf.Tensor:
        """Returns L_t of the state that has just read each word. EOS is never read, and gets 0."""
        return tf.pad(self.values[2:], [[0, 1], [0, 0], [0, 0]])

    def from_each_word_on(self) -> tf.Tensor:
        """Returns Σ_(t≥τ) L_t, over the states that have read word τ."""
        return tf.cumsum(self.after_each_word(), reverse=True)


@dataclass
class Guidance:
    """Makes `CrossEntropy` or `SelfCritical` add λ Σ_t L_t to what it minimises.

    Args:
        teacher: from `as_teacher`, and trained. Its weights never change.
        weight: λ.
    """

    teacher: Decoder
    weight: float

    def __post_init__(self) -> None:
        check_teacher(self.teacher)

    def state_losses(
        self, batch: Batch, start: tf.Tensor, hidden: tf.Tensor, words: tf.Tensor
    ) -> StateLosses:
        """Has the teacher read `words`, as the student did.

        Args:
            start: the student's initial state, [images, 1, n].
            hidden: its state at each position, [positions, images, rows, n].
        """
        target = teacher_state(self.teacher, batch)
        first = tf.broadcast_to(squared_distance(start, target), tf.shape(words[0]))
        read = read_words(self.teacher, *self.teacher.begin(batch, target), words)
        others = squared_distance(hidden, read.hidden)
        present = tf.cast(tf.concat([words[:1], words], axis=0) != PAD, tf.float32)
        return StateLosses(tf.concat([first[None], others], axis=0) * present, present)


def teacher_state(teacher: Decoder, batch: Batch) -> tf.Tensor:
    """Returns h̃_0 [images, 1, n]."""
    return tf.stop_gradient(teacher.initial_hidden(batch))


def squared_distance(hidden: tf.Tensor, target: tf.Tensor) -> tf.Tensor:
    return tf.reduce_sum(tf.square(hidden - target), axis=-1)
