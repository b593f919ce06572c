"""The one decoding loop. A strategy chooses the words: forced, sampled, greedy or by beam."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple

import tensorflow as tf

from tfscst.data.vocabulary import BOS, NEVER_GENERATED
from tfscst.models.decoder import Decoder, Nest, Step
from tfscst.models.products import intercepted, plain_product

IMPOSSIBLE = -1e9
"""The log probability of what cannot happen. It is finite, so that sums never become NaN."""


class Strategy(ABC):
    """Chooses each row's next word. Its own state, a nest of tensors, is called the search."""

    rows: int
    """Rows for each image."""
    length: int
    """The most positions to decode."""

    @abstractmethod
    def begin(self, images: tf.Tensor | int) -> Nest:
        """Returns the search before the first word."""

    @abstractmethod
    def unfinished(self, search: Nest) -> tf.Tensor:
        """Returns whether any row needs another step."""

    @abstractmethod
    def advance(
        self, decoder: Decoder, position: tf.Tensor, step: Step, search: Nest
    ) -> tuple[tf.Tensor, Nest, Nest]:
        """Returns the embedded words and the decoder's state for the next step, and the search."""


class Frame(NamedTuple):
    """What a step took and gave. In a `Trace`, each tensor gains a first axis of positions."""

    state: Nest
    word: tf.Tensor
    products: tuple[tf.Tensor, ...]
    """The result of each `step_product`, in the order of the calls."""
    output: Nest
    hidden: tf.Tensor


class Trace(NamedTuple):
    """The activations of a rollout, which give its gradient. They are zero past `steps`."""

    frames: Frame
    steps: tf.Tensor


def decode(
    decoder: Decoder, image: Nest, state: Nest, strategy: Strategy, traced_rows: int = 0
) -> tuple[Nest, Trace]:
    """Steps until the strategy is done. Returns its search, and a trace. No gradient flows.

    Args:
        image, state: from `decoder.begin`.
        traced_rows: keep the activations of each image's first so many rows.
    """
    image, state = tf.nest.map_structure(tf.stop_gradient, (image, state))
    state = repeat_rows(state, strategy.rows)
    images = leading_size(tf.nest.flatten(state)[0])
    word = tf.tile(decoder.embed(tf.fill([1, 1], BOS)), [images, strategy.rows, 1])

    def run_step(state: Nest, word: tf.Tensor) -> tuple[Step, Nest]:
        products = []

        def noting(inputs: tf.Tensor, matrix: tf.Tensor) -> tf.Tensor:
            products.append(plain_product(inputs, matrix))
            return products[-1]

        with intercepted(noting):
            step = decoder.step(image, state, word)
        frame = Frame(state, word, tuple(products), step.output, step.hidden) if traced_rows else ()
        return step, tf.nest.map_structure(lambda it: it[:, :traced_rows], frame)

    def body(position: tf.Tensor, word: tf.Tensor, state: Nest, search: Nest, frames: Nest) -> Nest:
        step, frame = run_step(state, word)
        word, state, search = strategy.advance(decoder, position, step, search)
        return position + 1, word, state, search, write_at(frames, position, frame)

    # This step only shows the frames' shapes. Nothing uses its values, so it is never run.
    frames = empty_sequence(run_step(state, word)[1], strategy.length)
    steps, _, _, search, frames = tf.while_loop(
        lambda position, _word, _state, search, _frames: (
            (position < strategy.length) & strategy.unfinished(search)
        ),
        keeping_shapes(body),
        (tf.constant(0), word, state, strategy.begin(images), frames),
    )
    return tf.nest.map_structure(tf.stop_gradient, (search, Trace(frames, steps)))


def without_banned(logits: tf.Tensor) -> tf.Tensor:
    """Rules out padding, BOS and the unknown token in `logits` [..., words]."""
    banned = tf.reduce_any(tf.equal(tf.range(logits.shape[-1])[:, None], NEVER_GENERATED), axis=1)
    return tf.where(banned, IMPOSSIBLE, logits)


def repeat_rows(state: Nest, rows: int) -> Nest:
    """Repeats each tensor [images, 1, ...] to [images, rows, ...]."""
    return tf.nest.map_structure(lambda it: tf.concat([it] * rows, axis=1), state)


def leading_size(tensor: tf.Tensor) -> tf.Tensor | int:
    return tensor.shape[0] or tf.shape(tensor)[0]


def empty_sequence(frame: Nest, length: int) -> Nest:
    """Returns zeros [length, ...] for each tensor of `frame`."""
    return tf.nest.map_structure(
        lambda it: tf.zeros([length, leading_size(it), *it.shape[1:]], it.dtype), frame
    )


def write_at(sequence: Nest, position: tf.Tensor, frame: Nest) -> Nest:
    return tf.nest.map_structure(
        lambda all_, one: tf.tensor_scatter_nd_update(all_, [[position]], one[None]),
        sequence,
        frame,
    )


def keeping_shapes(body: Callable[..., Nest]) -> Callable[..., Nest]:
    """Declares that a loop's variables keep their shapes, which TensorFlow cannot always infer."""

    def checked(*variables: Nest) -> Nest:
        return tf.nest.map_structure(
            lambda new, old: tf.ensure_shape(new, old.shape), body(*variables), variables
        )

    return checked
