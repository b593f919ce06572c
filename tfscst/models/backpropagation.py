"""Backpropagation through time: the gradient of a loop over any decoder's `step`.

The backward loop runs each step again under a tape, from its recorded arguments. TensorFlow's own
gradient of a loop would save all that a step computes. XLA cannot take a saved value as a shape, so
a step with a `tf.repeat` or a `tf.tile` by `tf.shape` would not compile.

No `step_product` is computed again, because its result is in the record. The gradient of its matrix
is one large product after the loop, where a thin one at each step would be far slower.

Tensors of a whole caption are [positions, images, rows, ...]. `d_x` is the gradient of `x`.
"""

from functools import partial

import tensorflow as tf

from tfscst.models.captions import Captions, Steps
from tfscst.models.randomness import with_dropout
from tfscst.models.skipping import RowSkipper
from tfscst.models.stepper import Activations, Stepper, intercepted, skipping_product, unroll
from tfscst.models.tensors import (
    Nest,
    at_position,
    floats_of,
    keeping_shapes,
    new_arrays,
    shape_of,
    sources_of,
    stack_arrays,
    time_major,
    with_gradient,
    write_arrays,
)
from tfscst.support.precision import mixed

_TOKEN_SHARES = (0.25, 0.5, 0.64, 0.8)  # the compiled counts of tokens, as shares of all positions


class Backpropagation:
    """Differentiates the steps that generated `captions`, or reads them now if none were kept."""

    def __init__(self, stepper: Stepper, captions: Captions) -> None:
        self._stepper = stepper
        self._captions = captions
        self._unfinished = time_major(captions.mask > 0)
        trace = captions.trace
        self._steps = trace if trace and trace.activations else unroll(stepper, captions)
        self._matrices, self._constants = self._find_sources()
        # A product with a transposed operand would rearrange the matrix at every step.
        self._transposed = list(map(tf.linalg.matrix_transpose, self._matrices))

    def differentiable_steps(self) -> Steps:
        """Returns the steps' `output` and `hidden`, with gradients to the weights and the image."""
        _, rows, positions = self._captions.ids.shape
        first_state = floats_of(self._stepper.start(rows, positions))
        token_ids = time_major(self._captions.inputs(self._stepper.special_tokens.bos))
        inputs = self._stepper.embed_for_gradient(token_ids)
        sources = (first_state, inputs, self._constants, self._matrices)
        results = (self._steps.output, self._steps.hidden)
        return Steps(*with_gradient(results, sources, self._backward))

    def _find_sources(self) -> tuple[list[tf.Tensor], list[tf.Tensor]]:
        """Returns each `step_product`'s matrix, and the other tensors that every step reads."""
        matrices = []

        def note_matrix(inputs: tf.Tensor, matrix: tf.Tensor) -> tf.Tensor:
            matrices.append(matrix)
            return tf.matmul(inputs, tf.stop_gradient(matrix))

        first_step = partial(self._step, 0, at_position(self._steps.activations, 0))
        of_image = {tensor.ref(): tensor for tensor in floats_of(self._stepper.image.context)}
        with intercepted(note_matrix):
            constants = sources_of(first_step, self._stepper.decoder, list(of_image.values()))
        return matrices, constants

    def _step(self, position: tf.Tensor | int, recorded: Activations) -> list[tf.Tensor]:
        method = with_dropout(self._stepper.decoder.step, self._captions.dropout.at(position))
        step = method(self._stepper.image.context, recorded.state, recorded.inputs)
        return floats_of((step.state, step.output, step.hidden))

    def _backward(self, d_results: Nest) -> Nest:
        """Returns the gradients of the first state, the inputs, the constants and the matrices."""

        def body(position: tf.Tensor, d_state: Nest, d_constants: Nest, arrays: Nest) -> Nest:
            position -= 1
            upstream = (d_state, at_position(d_results, position))
            d_state, d_here, to_keep = self._backward_step(position, upstream)
            d_constants = [total + part for total, part in zip(d_constants, d_here, strict=True)]
            return position, d_state, d_constants, write_arrays(arrays, position, to_keep)

        positions = self._unfinished.shape[0]
        first = at_position(self._steps.activations, 0)
        zeros = tf.nest.map_structure(tf.zeros_like, (floats_of(first.state), self._constants))
        operands = [
            tf.zeros([*shape_of(product)[:-1], shape_of(matrix)[-2]])
            for product, matrix in zip(first.products, self._matrices, strict=True)
        ]
        arrays = new_arrays((first.inputs, operands, list(first.products)), positions)
        _, d_state, d_constants, arrays = tf.while_loop(
            lambda position, *_: position > 0,
            keeping_shapes(body),
            (self._captions.longest(), *zeros, arrays),
        )
        d_inputs, operands, d_products = stack_arrays(arrays, positions)
        d_matrices = list(map(self._matrix_gradient, self._matrices, operands, d_products))
        return d_state, d_inputs, d_constants, d_matrices

    def _backward_step(self, position: tf.Tensor, upstream: Nest) -> Nest:
        """Takes the gradients of one step's state, output and hidden state back through it.

        Returns the gradients of the state before and of the constants, and what the loop keeps:
        the gradient of the step's inputs, and each `step_product`'s operand and gradient.
        """
        recorded, unfinished = at_position((self._steps.activations, self._unfinished), position)
        arguments = (floats_of(recorded.state), recorded.inputs, self._constants)
        operands: list[tf.Tensor] = []
        products: list[tf.Tensor] = []

        def from_record(operand: tf.Tensor, _matrix: tf.Tensor) -> tf.Tensor:
            index = len(products)
            backward = partial(skipping_product, unfinished, matrix=self._transposed[index])
            product = with_gradient(recorded.products[index], operand, backward)
            tape.watch(product)
            operands.append(operand)
            products.append(product)
            return product

        with tf.GradientTape() as tape, intercepted(from_record):
            tape.watch(arguments)
            # One tensor may be a state and an output at once, so the gradients are summed here.
            pairs = zip(self._step(position, recorded), tf.nest.flatten(upstream), strict=True)
            surrogate = tf.add_n([tf.reduce_sum(value * gradient) for value, gradient in pairs])
        d_state, d_inputs, d_constants, d_products = tape.gradient(
            surrogate, (*arguments, products), unconnected_gradients="zero"
        )
        return d_state, d_constants, (d_inputs, operands, d_products)

    def _matrix_gradient(
        self, matrix: tf.Tensor, operands: tf.Tensor, d_products: tf.Tensor
    ) -> tf.Tensor:
        """Returns the gradient of one `step_product`'s matrix, summed over all positions."""
        if matrix.shape.rank > 2:
            return mixed(partial(tf.einsum, "tirm,tirn->imn"), operands, d_products)
        skipper = RowSkipper(self._unfinished, matrix.shape.num_elements(), _TOKEN_SHARES)
        return skipper.run(
            lambda rows: mixed(tf.matmul, *rows.take((operands, d_products)), transpose_a=True)
        )
