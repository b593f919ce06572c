"""Hidden State Guidance (Wu and Mooney 2019): L_t = ‖h_t - h̃_t‖² between student and teacher."""

from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import tensorflow as tf

from tfscst.models.captions import Captions
from tfscst.models.decoder import Decoder
from tfscst.models.scratch.hsg_decoders import check_teacher
from tfscst.models.stepper import unroll
from tfscst.models.tensors import Batch, batch_major
from tfscst.training.objectives.base import Episode, Mean, Means, Objective, StepInput, Term


class StateLosses(NamedTuple):
    """L_t of the initial state, and then of the state that writes each token.

    Tensors are [images, rows, 1 + positions].
    """

    values: tf.Tensor
    """L_t, and 0 past a caption's end."""
    mask: tf.Tensor
    """1 for the states that exist."""

    def after_each_token(self) -> tf.Tensor:
        """Returns L_t of the state that has just read each token. EOS is never read, and gets 0."""
        return tf.pad(self.values[..., 2:], [[0, 0], [0, 0], [0, 1]])

    def from_each_token_on(self) -> tf.Tensor:
        """Returns, for each token τ, the sum of L_t over the states that have read it."""
        return tf.cumsum(self.after_each_token(), axis=-1, reverse=True)

    def mean(self, image_weights: tf.Tensor) -> Mean:
        return Mean.of(self.values, self.mask * image_weights)


@dataclass
class Guidance:
    """Makes `CrossEntropy` or `SelfCritical` add λ Σ_t L_t to what it minimises.

    Args:
        teacher: a trained decoder from `as_teacher`. Its weights never change.
        weight: λ.
        centre_penalty: in policy gradient, take from each token's charge what the image's other
            samples are charged at that position. The gradient stays unbiased, and varies less.

    Example:
        >>> teacher = tfscst.as_teacher(tfscst.FC(words=8, feature_size=3, units=4))
        >>> objective = tfscst.CrossEntropy(guidance=tfscst.Guidance(teacher, weight=0.003))
    """

    teacher: Decoder
    weight: float
    centre_penalty: bool = False
    POLICY_LOGS: ClassVar = ("state_loss", "state_penalty", "state_share")

    def __post_init__(self) -> None:
        check_teacher(self.teacher)

    def state_term(self, step: StepInput, captions: Captions, hidden: tf.Tensor) -> Term:
        """Returns λ L_t for captions that are given, as in cross-entropy."""
        states = state_losses(step.decoder, self.teacher, step.batch, captions, hidden)
        return Term(self.weight * states.values, {"state_loss": states.mean(step.image_weights)})

    def policy_term(self, episode: Episode) -> Term:
        """Returns the loss whose gradient is that of λ E[Σ_t L_t], for captions that are sampled.

        L_t depends on the weights directly, and through the tokens that were drawn. So each token
        is also charged, like a negative reward, for the states that have read it.
        """
        step, samples, _, advantage, scored = episode
        states = state_losses(step.decoder, self.teacher, step.batch, samples, scored.hidden)
        penalty = self.weight * tf.stop_gradient(states.from_each_token_on())
        if self.centre_penalty:
            penalty -= mean_of_other_samples(penalty, samples.mask)
        charges = penalty * scored.log_probs * samples.sampled_mask
        losses = tf.reduce_sum(charges, -1) + self.weight * tf.reduce_sum(states.values, -1)

        token_weights = samples.sampled_mask * step.image_weights
        charged = Mean.of(tf.abs(penalty), token_weights)
        earned = Mean.of(tf.abs(advantage), token_weights)
        logs = {
            "state_loss": states.mean(step.image_weights),
            "state_penalty": charged,
            "state_share": Mean(charged.total, charged.total + earned.total),
        }
        return Term(losses, logs)


class Transformation(Objective):
    """The mean over images of L_0. Only a student's state transformation network affects it.

    Example:
        >>> import keras
        >>> teacher = tfscst.as_teacher(tfscst.FC(words=8, feature_size=3, units=4))
        >>> student = tfscst.as_student(tfscst.FC(words=8, feature_size=3, units=4), teacher)
        >>> captioner = tfscst.Captioner(student)
        >>> captioner.compile(keras.optimizers.Adam(5e-4), tfscst.Transformation(teacher))
    """

    logged = ("loss",)

    def __init__(self, teacher: Decoder) -> None:
        check_teacher(teacher)
        self.teacher = teacher

    def __call__(self, step: StepInput) -> Means:
        target = tf.stop_gradient(self.teacher.initial_hidden(step.batch))
        losses = squared_distance(step.decoder.initial_hidden(step.batch), target)
        return {"loss": Mean.of(losses[:, 0], step.batch["weight"])}


def state_losses(
    student: Decoder, teacher: Decoder, batch: Batch, captions: Captions, hidden: tf.Tensor
) -> StateLosses:
    """Has the teacher read `captions`, and compares its states with the student's.

    Args:
        hidden: the student's state at each position, [images, rows, positions, size].
    """
    initial = teacher.initial_hidden(batch)
    stepper = teacher.make_stepper(teacher.begin(batch, initial))
    of_teacher = batch_major(unroll(stepper, Captions(captions.ids, captions.mask)).hidden)
    is_caption = captions.mask[..., :1]
    first = squared_distance(student.initial_hidden(batch), tf.stop_gradient(initial))[..., None]
    later = squared_distance(hidden, tf.stop_gradient(of_teacher))
    return StateLosses(
        tf.concat([first * is_caption, later * captions.mask], axis=-1),
        tf.concat([is_caption, captions.mask], axis=-1),
    )


def mean_of_other_samples(values: tf.Tensor, mask: tf.Tensor) -> tf.Tensor:
    """Returns, for each token, the mean of `values` over the other samples that reach its position.

    Tensors are [images, samples, positions]. A sample is left out of its own mean, or else this
    would depend on its tokens, and could not serve as their baseline.
    """
    values *= mask
    total = tf.reduce_sum(values, axis=1, keepdims=True) - values
    count = tf.reduce_sum(mask, axis=1, keepdims=True) - mask
    return tf.math.divide_no_nan(total, count)


def squared_distance(hidden: tf.Tensor, target: tf.Tensor) -> tf.Tensor:
    """Returns ‖hidden - target‖² over the last axis."""
    return tf.reduce_sum(tf.square(hidden - target), axis=-1)
