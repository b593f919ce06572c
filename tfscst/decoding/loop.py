"""The one decoding loop. A strategy chooses the words: forced, sampled, greedy or by beam."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple

import tensorflow as tf

from tfscst.decoding.live_rows import LiveRows
from tfscst.models.decoder import Decoder, Nest, Step
from tfscst.models.recurrent.products import intercepted
from tfscst.text.vocabulary import BOS, NEVER_GENERATED

IMPOSSIBLE = -1e9
"""The log probability of what cannot happen. It is finite, so that sums never become NaN."""
FREE = -1
"""Among forced words: the model chooses here."""


class Strategy(ABC):
    """Chooses each row's next word. Its own state, a nest of tensors, is called the search."""

    rows: int
    """Rows for each image."""
    length: int
    """The most positions to decode."""

    @abstractmethod
    def begin(self, decoder: Decoder, images: tf.Tensor | int) -> Nest:
        """Returns the search before the first word."""

    @abstractmethod
    def live(self, search: Nest) -> tf.Tensor:
        """Returns which rows need another step: [images, rows]. The others' steps mean nothing."""

    @abstractmethod
    def advance(
        self, decoder: Decoder, position: tf.Tensor, step: Step, search: Nest
    ) -> tuple[tf.Tensor, Nest, Nest]:
        """Returns the embedded words and the decoder's state for the next step, and the search."""


class Frame(NamedTuple):
    """What a step took and gave. In a `Trace`, each tensor gains a first axis of positions."""

    live: tf.Tensor
    state: Nest
    word: tf.Tensor
    products: tuple[tf.Tensor, ...]
    """The result of each `step_product`, in the order of the calls."""
    output: Nest
    hidden: tf.Tensor
    attention: Nest
    """Empty if the decoder has none."""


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

    def run_step(state: Nest, word: tf.Tensor, search: Nest) -> tuple[Step, Nest]:
        live, products = strategy.live(search), []

        def noting(inputs: tf.Tensor, matrix: tf.Tensor) -> tf.Tensor:
            products.append(LiveRows(live).product(inputs, matrix))
            return products[-1]

        with intercepted(noting):
            step = decoder.step(image, state, word)
        attention = () if step.attention is None else step.attention
        frame = Frame(live, state, word, tuple(products), step.output, step.hidden, attention)
        return step, tf.nest.map_structure(
            lambda it: it[:, :traced_rows], frame if traced_rows else ()
        )

    def body(position: tf.Tensor, word: tf.Tensor, state: Nest, search: Nest, frames: Nest) -> Nest:
        step, frame = run_step(state, word, search)
        word, state, search = strategy.advance(decoder, position, step, search)
        return position + 1, word, state, search, write_at(frames, position, frame)

    search = strategy.begin(decoder, images)
    # This step only shows the frames' shapes. Nothing uses its values, so it is never run.
    frames = (
        empty_sequence(run_step(state, word, search)[1], strategy.length) if traced_rows else ()
    )
    steps, _, _, search, frames = tf.while_loop(
        lambda position, _word, _state, search, _frames: (
            (position < strategy.length) & tf.reduce_any(strategy.live(search))
        ),
        keeping_shapes(body),
        (tf.constant(0), word, state, search, frames),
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

    def zeros(tensor: tf.Tensor) -> tf.Tensor:
        sizes = [tf.shape(tensor)[at] if it is None else it for at, it in enumerate(tensor.shape)]
        return tf.zeros([length, *sizes], tensor.dtype)

    return tf.nest.map_structure(zeros, frame)


def write_at(sequence: Nest, position: tf.Tensor, frame: Nest) -> Nest:
    def write(all_: tf.Tensor, one: tf.Tensor) -> tf.Tensor:
        is_empty = 0 in one.shape.as_list()
        return all_ if is_empty else tf.tensor_scatter_nd_update(all_, [[position]], one[None])

    return tf.nest.map_structure(write, sequence, frame)


def keeping_shapes(body: Callable[..., Nest]) -> Callable[..., Nest]:
    """Declares that a loop's variables keep their shapes, which TensorFlow cannot always infer."""

    def checked(*variables: Nest) -> Nest:
        return tf.nest.map_structure(
            lambda new, old: tf.ensure_shape(new, old.shape), body(*variables), variables
        )

    return checked
