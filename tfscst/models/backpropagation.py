"""Backpropagation through time: the gradient of a loop over any decoder's `step`.

The backward loop runs each step again under a tape, from its recorded arguments. TensorFlow's own
gradient of a loop would save all that a step computes. XLA cannot take a saved value as a shape, so
a step with a `tf.repeat` or a `tf.tile` by `tf.shape` would not compile.

Tensors of a whole caption are [positions, images, rows, ...]. `d_x` is the gradient of `x`.
"""

from collections.abc import Iterator
from contextlib import contextmanager

import tensorflow as tf

from tfscst.models.captions import Captions, Steps
from tfscst.models.custom_gradients import connected, floats_of, with_gradient
from tfscst.models.stepper import Activations, Stepper
from tfscst.models.tensors import (
    Nest,
    at_position,
    keeping_shapes,
    new_arrays,
    stack_arrays,
    time_major,
    write_arrays,
)


class Backpropagation:
    """Makes recorded steps differentiable. A subclass can take over parts of the gradient.

    Args:
        stepper: the one to run the steps again with.
        steps: the record of generating or reading `captions`, with its `Activations`.
    """

    def __init__(self, stepper: Stepper, captions: Captions, steps: Steps) -> None:
        self.stepper, self.captions, self.steps = stepper, captions, steps
        self.live = time_major(captions.mask > 0)
        self.constants = self.find_constants()

    def differentiable_steps(self) -> Steps:
        """Returns the steps' `output` and `hidden`, with gradients to the weights and the image."""
        _, rows, positions = self.captions.ids.shape
        first_state = floats_of(self.stepper.start(rows, positions))
        inputs = self.embed(time_major(self.captions.inputs(self.stepper.special_tokens.bos)))
        sources = first_state, inputs, self.constants, self.deferred_sources()
        return Steps(
            *with_gradient((self.steps.output, self.steps.hidden), sources, self._backward)
        )

    def embed(self, ids: tf.Tensor) -> Nest:
        """Returns the steps' inputs. Only their gradient is used."""
        return self.stepper.embed(ids)

    def find_constants(self) -> list[tf.Tensor]:
        """Returns the weights and the image's tensors that every step reads.

        Only the graph of the step that finds them is used, so it never runs.
        """
        context = floats_of(self.stepper.image.context)
        of_image = list({tensor.ref(): tensor for tensor in context}.values())
        with tf.GradientTape() as tape:
            tape.watch(of_image)
            results = self._step(0, at_position(self.steps.activations, 0))
        weights = [weight.value for weight in self.stepper.decoder.trainable_weights]
        return connected(tape, results, [*of_image, *weights])

    def deferred_sources(self) -> list[tf.Tensor]:
        """Returns the tensors whose gradients are computed after the loop."""
        return []

    def deferred_gradients(self, values: Nest, gradients: Nest) -> list[tf.Tensor]:
        """Returns the gradients of `deferred_sources`.

        Args:
            values, gradients: what `collecting` asked to keep, stacked over the positions.
        """
        return []

    def collected_example(self) -> tuple[Nest, Nest]:
        """Returns tensors of the shapes that `collecting` gives."""
        return [], []

    @contextmanager
    def collecting(
        self, tape: tf.GradientTape, position: tf.Tensor, recorded: Activations
    ) -> Iterator[tuple[Nest, Nest]]:
        """Wraps one step of the backward loop, and yields two lists that the step may fill.

        The loop keeps the values of the first list's tensors, and the gradients of the second's.
        """
        yield [], []

    def _step(self, position: tf.Tensor | int, recorded: Activations) -> list[tf.Tensor]:
        live, dropout = at_position(self.live, position), self.captions.dropout.at(position)
        state, step = self.stepper.step(recorded.state, recorded.inputs, live, dropout)
        return floats_of((state, step.output, step.hidden))

    def _backward(self, d_results: Nest) -> Nest:
        """Returns the gradients of the first state, inputs, `constants` and `deferred_sources`."""

        def body(position: tf.Tensor, d_state: Nest, d_constants: Nest, arrays: Nest) -> Nest:
            position -= 1
            recorded, d_step = at_position((self.steps.activations, d_results), position)
            arguments = floats_of(recorded.state), recorded.inputs, self.constants
            with tf.GradientTape() as tape, self.collecting(tape, position, recorded) as collected:
                tape.watch(arguments)
                # One tensor may be a state and an output at once, so the gradients are summed here.
                upstream = tf.nest.flatten((d_state, d_step))
                pairs = zip(self._step(position, recorded), upstream, strict=True)
                surrogate = tf.add_n([tf.reduce_sum(value * gradient) for value, gradient in pairs])
            kept, watched = collected
            d_state, d_inputs, d_here, d_watched = tape.gradient(
                surrogate, (*arguments, watched), unconnected_gradients="zero"
            )
            d_constants = [total + part for total, part in zip(d_constants, d_here, strict=True)]
            arrays = write_arrays(arrays, position, (d_inputs, kept, d_watched))
            return position, d_state, d_constants, arrays

        first, positions = at_position(self.steps.activations, 0), self.live.shape[0]
        zeros = tf.nest.map_structure(tf.zeros_like, (floats_of(first.state), self.constants))
        arrays = new_arrays((first.inputs, *self.collected_example()), positions)
        longest = tf.reduce_sum(tf.cast(tf.reduce_any(self.live, axis=[1, 2]), tf.int32))
        _, d_state, d_constants, arrays = tf.while_loop(
            lambda position, *_: position > 0, keeping_shapes(body), (longest, *zeros, arrays)
        )
        d_inputs, kept, d_watched = stack_arrays(arrays, positions)
        return d_state, d_inputs, d_constants, self.deferred_gradients(kept, d_watched)
