"""Runs a decoder one position at a time."""

from typing import TYPE_CHECKING, NamedTuple

import tensorflow as tf

from tfscst.models.captions import Captions, Steps
from tfscst.models.dropout import Dropout, with_dropout
from tfscst.models.output_layer import live_logits
from tfscst.models.tensors import (
    Nest,
    at_position,
    keeping_shapes,
    new_arrays,
    repeat_rows,
    stack_arrays,
    time_major,
    write_arrays,
)

if TYPE_CHECKING:
    from tfscst.models.decoder import Decoder, EncodedImage


class Activations(NamedTuple):
    """What a step records, so that it can be run again for its gradient."""

    state: Nest
    """The state that it started from."""
    inputs: Nest
    """The embedded token that it read."""
    products: tuple[tf.Tensor, ...] = ()
    """The results of a recurrent decoder's matrix products, in the order of the calls."""


class Stepper:
    """A decoder as a loop over positions sees it, for one batch of images.

    A family of decoders can subclass this to step faster, without the loops knowing how. `live`
    is always [images, rows], and false for rows whose results will be ignored.

    Args:
        keeps_activations: whether steps record their `Activations`, for `Decoder.score` to reuse.
    """

    keeps_logits = True
    """Whether a rollout records its logits, for `Decoder.score` to reuse."""

    def __init__(
        self, decoder: "Decoder", image: "EncodedImage", keeps_activations: bool = True
    ) -> None:
        self.decoder, self.image, self.keeps_activations = decoder, image, keeps_activations
        self.special_tokens = decoder.special_tokens

    def start(self, rows: int, max_length: int) -> Nest:
        """Returns the state [images, rows, ...] that reads BOS, for at most `max_length` steps."""
        return repeat_rows(self.image.state, rows)

    def embed(self, ids: tf.Tensor) -> Nest:
        """Maps token ids [...] to the inputs [..., size] that `step` takes."""
        return self.decoder.embed(ids)

    def step(
        self, state: Nest, inputs: Nest, live: tf.Tensor, dropout: Dropout
    ) -> tuple[Nest, Steps]:
        """Reads one token in each row. Returns the next state, and this one position's `Steps`."""
        step = with_dropout(self.decoder.step, dropout)(self.image.context, state, inputs)
        attention = () if step.attention is None else step.attention
        activations = Activations(state, inputs) if self.keeps_activations else ()
        return step.state, Steps(step.output, step.hidden, attention, activations)

    def logits(self, output: Nest, dropout_mask: tf.Tensor | None, live: tf.Tensor) -> tf.Tensor:
        """Maps a step's output to logits [images, rows, vocab_size]."""
        return live_logits(self.decoder, output, dropout_mask, live)


def recorded_steps(stepper: Stepper, captions: Captions) -> Steps:
    """Returns the steps that generated `captions` if they were recorded, or reads them now."""
    trace = captions.trace
    return trace if trace is not None and trace.activations else unroll(stepper, captions)


def unroll(stepper: Stepper, captions: Captions) -> Steps:
    """Has the decoder read given captions, and returns every step, without a gradient."""
    _, rows, positions = captions.ids.shape
    live = time_major(captions.mask > 0)
    inputs = stepper.embed(time_major(captions.inputs(stepper.special_tokens.bos)))

    def step_at(position: tf.Tensor | int, state: Nest) -> tuple[Nest, Steps]:
        read, is_live = at_position((inputs, live), position)
        return stepper.step(state, read, is_live, captions.dropout.at(position))

    def body(position: tf.Tensor, state: Nest, arrays: Nest) -> Nest:
        state, step = step_at(position, state)
        return position + 1, state, write_arrays(arrays, position, step)

    state = stepper.start(rows, positions)
    _, example = step_at(0, state)  # only its shapes are used, so it never runs
    arrays = new_arrays(example, positions)
    longest = tf.reduce_sum(tf.cast(tf.reduce_any(live, axis=[1, 2]), tf.int32))
    *_, arrays = tf.while_loop(
        lambda position, *_: position < longest,
        keeping_shapes(body),
        (tf.constant(0), state, arrays),
    )
    return tf.nest.map_structure(tf.stop_gradient, stack_arrays(arrays, positions))
