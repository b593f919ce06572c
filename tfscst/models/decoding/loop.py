"""The one decoding loop. A strategy chooses the tokens: by sampling, greedily or by beam search."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple

import tensorflow as tf

from tfscst.models.captions import Steps
from tfscst.models.randomness import TokenDropout
from tfscst.models.stepper import Stepper
from tfscst.models.tensors import (
    Nest,
    keeping_shapes,
    new_arrays,
    shape_of,
    stack_arrays,
    write_arrays,
)

FREE = -1
"""In a tensor of given tokens, marks a position at which the model chooses."""

LogitProcessor = Callable[[tf.Tensor, tf.Tensor, tf.Tensor], tf.Tensor]
"""Returns new logits, from logits [images, rows, vocab_size], the ids chosen so far
[images, rows, max_length] and the position."""


class Choice(NamedTuple):
    """What a strategy decides at one position."""

    ids: tf.Tensor
    """The tokens that the next step reads: [images, rows]."""
    state: Nest
    """The decoder's state for the next step, whose rows a search may have reordered."""
    search: Nest
    """The strategy's own state."""


class Strategy(ABC):
    """Chooses each row's next token. Its own state, a nest of tensors, is called the search."""

    rows: int
    """The number of rows for each image."""
    max_length: int
    """The most positions to decode."""
    dropout = TokenDropout()
    """The dropout that the decoder runs with."""

    @abstractmethod
    def begin(self, stepper: Stepper, images: tf.Tensor | int) -> Nest:
        """Returns the search before the first token."""

    def unfinished(self, search: Nest) -> tf.Tensor:
        """Returns which rows need another step: [images, rows]. The others' steps mean nothing."""
        return search.unfinished

    @abstractmethod
    def choose(
        self, stepper: Stepper, position: tf.Tensor, state: Nest, output: Nest, search: Nest
    ) -> Choice:
        """Chooses the tokens at `position`, given the decoder's state and output there."""

    def embed(self, stepper: Stepper, position: tf.Tensor | int, token_ids: tf.Tensor) -> Nest:
        """Maps the tokens [images, rows] that are read at `position` to the step's inputs."""
        return stepper.embed(token_ids)


def decode(stepper: Stepper, strategy: Strategy, traced_rows: int = 0) -> tuple[Nest, Steps | None]:
    """Steps the decoder until every row has finished. No gradient flows through the results.

    Returns the strategy's search, and the steps of each image's first `traced_rows`, if any.
    """
    state = stepper.start(strategy.rows, strategy.max_length)
    images = shape_of(tf.nest.flatten(state)[0])[0]
    bos = tf.fill([images, strategy.rows], stepper.special_tokens.bos)
    first = Choice(bos, state, strategy.begin(stepper, images))

    def step(position: tf.Tensor | int, previous: Choice) -> tuple[Nest, Steps]:
        unfinished = strategy.unfinished(previous.search)
        # If `choose` embedded its tokens, XLA would spend seconds constant-folding their choice.
        inputs = strategy.embed(stepper, position, previous.ids)
        return stepper.step(previous.state, inputs, unfinished, strategy.dropout.at(position))

    def traced(steps: Steps) -> Steps:
        return tf.nest.map_structure(lambda tensor: tensor[:, :traced_rows], steps)

    def body(position: tf.Tensor, previous: Choice, trace: Nest) -> Nest:
        state, steps = step(position, previous)
        if traced_rows:
            trace = write_arrays(trace, position, traced(steps))
        choice = strategy.choose(stepper, position, state, steps.output, previous.search)
        return position + 1, choice, trace

    def goes_on(position: tf.Tensor, previous: Choice, _trace: Nest) -> tf.Tensor:
        any_unfinished = tf.reduce_any(strategy.unfinished(previous.search))
        return (position < strategy.max_length) & any_unfinished

    trace = ()
    if traced_rows:
        _, example = step(0, first)
        trace = new_arrays(traced(example), strategy.max_length)
    _, last, trace = tf.while_loop(goes_on, keeping_shapes(body), (tf.constant(0), first, trace))
    results = (last.search, stack_arrays(trace, strategy.max_length))
    search, steps = tf.nest.map_structure(tf.stop_gradient, results)
    return search, steps or None


def with_token(ids: tf.Tensor, position: tf.Tensor, token_ids: tf.Tensor) -> tf.Tensor:
    """Returns `ids` [images, rows, max_length], with `token_ids` [images, rows] at `position`."""
    return tf.where(tf.equal(tf.range(ids.shape[-1]), position), token_ids[..., None], ids)
