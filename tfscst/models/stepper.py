"""Runs a decoder one position at a time, and records what backpropagation needs of each step."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple

import keras
import tensorflow as tf

from tfscst.models.captions import Captions, Steps
from tfscst.models.output_layer import step_logits
from tfscst.models.randomness import Dropout, with_dropout
from tfscst.models.skipping import RowSkipper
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
from tfscst.support.precision import mixed

Product = Callable[[tf.Tensor, tf.Tensor], tf.Tensor]
_interceptor: ContextVar[Product | None] = ContextVar("interceptor", default=None)


class EncodedImage(NamedTuple):
    """A batch of images, ready for captions to be generated or scored."""

    context: Nest
    """What `Decoder.prepare` returned: tensors [images, ...]."""
    state: Nest
    """What `Decoder.start` returned: tensors [images, 1, ...]."""


class Activations(NamedTuple):
    """What a step records, so that it can be run again for its gradient."""

    state: Nest
    """The state that it started from."""
    inputs: Nest
    """The embedded token that it read."""
    products: tuple[tf.Tensor, ...]
    """The result of each `step_product`, in the order of the calls."""


class Stepper:
    """A `Decoder` as a loop over positions sees it, for one batch of images.

    A decoder can subclass this to step faster, without the loops knowing how. `unfinished` is
    always [images, rows], and false for rows whose results will be ignored.

    Args:
        keeps_activations: whether steps record their `Activations`, for `Decoder.score` to reuse.
    """

    keeps_logits = True
    """Whether a rollout records its logits, for `Decoder.score` to reuse."""

    def __init__(
        self, decoder: keras.Model, image: EncodedImage, keeps_activations: bool = True
    ) -> None:
        self.decoder = decoder
        self.image = image
        self.keeps_activations = keeps_activations
        self.special_tokens = decoder.special_tokens

    def start(self, rows: int, max_length: int) -> Nest:
        """Returns the state [images, rows, ...] that reads BOS, for at most `max_length` steps."""
        return repeat_rows(self.image.state, rows)

    def embed(self, token_ids: tf.Tensor) -> Nest:
        """Maps token ids [...] to the inputs [..., size] that `step` takes."""
        return self.decoder.embed(token_ids)

    def embed_for_gradient(self, token_ids: tf.Tensor) -> Nest:
        """Returns what `embed` does, for a caller that uses only its gradient."""
        return self.decoder.embed(token_ids)

    def step(
        self, state: Nest, inputs: Nest, unfinished: tf.Tensor, dropout: Dropout
    ) -> tuple[Nest, Steps]:
        """Reads one token in each row. Returns the next state, and this one position's `Steps`."""
        products = []

        def record(operand: tf.Tensor, matrix: tf.Tensor) -> tf.Tensor:
            products.append(skipping_product(unfinished, operand, matrix))
            return products[-1]

        with intercepted(record):
            step = with_dropout(self.decoder.step, dropout)(self.image.context, state, inputs)
        attention = () if step.attention is None else step.attention
        activations = Activations(state, inputs, tuple(products)) if self.keeps_activations else ()
        return step.state, Steps(step.output, step.hidden, attention, activations)

    def logits(self, output: Nest, dropout_mask: tf.Tensor | None, needed: tf.Tensor) -> tf.Tensor:
        """Maps a step's output to logits [images, rows, vocab_size], for the `needed` rows."""
        return step_logits(self.decoder, output, dropout_mask, needed)


def step_product(inputs: tf.Tensor, matrix: tf.Tensor) -> tf.Tensor:
    """Returns `inputs @ matrix`, for a matrix that is the same at every step.

    A step that multiplies through this function trains faster. The stepper skips the finished rows
    and records the result, and backpropagation reuses that result.

    Args:
        inputs: [images, rows, m].
        matrix: a weight [m, n], or one matrix for each image [images, m, n].
    """
    matrix = tf.convert_to_tensor(matrix)
    interceptor = _interceptor.get()
    if interceptor is not None:
        return interceptor(inputs, matrix)
    if matrix.shape.rank > 2:
        return mixed(tf.matmul, inputs, matrix)
    # `tf.matmul` would broadcast a weight over the leading axes, and make a gradient for each.
    return mixed(tf.tensordot, inputs, matrix, axes=1)


@contextmanager
def intercepted(product: Product) -> Iterator[None]:
    """Sends every `step_product` in the block to `product`."""
    token = _interceptor.set(product)
    try:
        yield
    finally:
        _interceptor.reset(token)


def skipping_product(unfinished: tf.Tensor, inputs: tf.Tensor, matrix: tf.Tensor) -> tf.Tensor:
    """Returns `inputs @ matrix` where `unfinished` [images, rows]. Other rows may hold zeros."""
    if matrix.shape.rank > 2:
        return mixed(tf.matmul, inputs, matrix)
    skipper = RowSkipper(unfinished, cost=matrix.shape.num_elements())
    return skipper.run(lambda rows: rows.put_back(mixed(tf.matmul, rows.take(inputs), matrix)))


def unroll(stepper: Stepper, captions: Captions) -> Steps:
    """Has the decoder read given captions, and returns every step, without a gradient."""
    _, rows, positions = captions.ids.shape
    is_token = time_major(captions.mask > 0)
    embedded = stepper.embed(time_major(captions.inputs(stepper.special_tokens.bos)))

    def step_at(position: tf.Tensor | int, state: Nest) -> tuple[Nest, Steps]:
        inputs, unfinished = at_position((embedded, is_token), position)
        return stepper.step(state, inputs, unfinished, captions.dropout.at(position))

    def body(position: tf.Tensor, state: Nest, arrays: Nest) -> Nest:
        state, step = step_at(position, state)
        return position + 1, state, write_arrays(arrays, position, step)

    state = stepper.start(rows, positions)
    _, example = step_at(0, state)
    longest = captions.longest()
    *_, arrays = tf.while_loop(
        lambda position, *_: position < longest,
        keeping_shapes(body),
        (tf.constant(0), state, new_arrays(example, positions)),
    )
    return tf.nest.map_structure(tf.stop_gradient, stack_arrays(arrays, positions))
