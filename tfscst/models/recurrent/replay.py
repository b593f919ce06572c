"""Makes the recorded steps of a recurrent decoder differentiable, without running them again.

This is backpropagation through time. Against TensorFlow's gradient of the loop, it saves in three
ways:

- the forward pass is the one that generated the captions;
- each `step_product` takes its result from the record, and only cheap ops such as the attention's
  tanh are computed again, so they need no memory;
- the gradient of a `step_product`'s matrix is one large product after the loop, where a thin one
  at each step would run far below the machine's rate.

Tensors of a whole caption are [positions, images, rows, ...]. `d_x` is the gradient of `x`.
"""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import tensorflow as tf

from tfscst.models.captions import Captions, Steps
from tfscst.models.custom_gradients import connected, floats_of, with_gradient
from tfscst.models.live_rows import LiveRows
from tfscst.models.precision import mixed
from tfscst.models.recurrent.distinct_words import embed_for_gradient
from tfscst.models.recurrent.products import intercepted, live_product
from tfscst.models.stepper import Stepper
from tfscst.models.tensors import (
    Nest,
    at_position,
    keeping_shapes,
    new_arrays,
    shape_of,
    stack_arrays,
    time_major,
    write_arrays,
)

_TOKEN_SHARES = (0.25, 0.5, 0.64, 0.8)  # of a batch's positions, that its tokens are compiled for


class Activations(NamedTuple):
    """What a step must record to be replayed."""

    state: Nest
    """The state that it started from."""
    inputs: tf.Tensor
    """The embedded token that it read."""
    products: tuple[tf.Tensor, ...]
    """The result of each `step_product`, in the order of the calls."""


def replay(stepper: Stepper, captions: Captions, steps: Steps) -> Steps:
    """Returns the `output` and `hidden` of `steps`, with gradients to the weights and the image.

    Args:
        stepper: a plain one, for the decoder and the image.
        steps: the record of generating or reading `captions`, with its `Activations`.
    """
    _, rows, positions = captions.ids.shape
    read = time_major(captions.inputs(stepper.special_tokens.bos))
    first_state = floats_of(stepper.start(rows, positions))
    matrices, others = _constants_of_a_step(stepper, captions, steps.activations)
    output, hidden = with_gradient(
        (steps.output, steps.hidden),
        (first_state, embed_for_gradient(stepper.decoder, read), matrices, others),
        partial(_backward, stepper, captions, steps.activations, matrices, others),
    )
    return Steps(output, hidden)


def _constants_of_a_step(
    stepper: Stepper, captions: Captions, activations: Activations
) -> tuple[list[tf.Tensor], list[tf.Tensor]]:
    """Returns what every step reads: its products' matrices, and other tensors and weights.

    Only the graph of the step that finds them is used, so it never runs.
    """
    matrices = []

    def note_matrix(inputs: tf.Tensor, matrix: tf.Tensor) -> tf.Tensor:
        matrices.append(matrix)
        return tf.matmul(inputs, tf.stop_gradient(matrix))

    of_image = list({tensor.ref(): tensor for tensor in floats_of(stepper.image.context)}.values())
    state, inputs = at_position((activations.state, activations.inputs), 0)
    with tf.GradientTape() as tape, intercepted(note_matrix):
        tape.watch(of_image)
        state, step = stepper.step(state, inputs, captions.mask[..., 0] > 0, captions.dropout.at(0))
    candidates = [*of_image, *(weight.value for weight in stepper.decoder.trainable_weights)]
    return matrices, connected(tape, (state, step.output, step.hidden), candidates)


def _backward(
    stepper: Stepper,
    captions: Captions,
    activations: Activations,
    matrices: Sequence[tf.Tensor],
    others: Sequence[tf.Tensor],
    d_results: Nest,
) -> Nest:
    """Returns the gradients of the first state, the embedded tokens, `matrices` and `others`."""
    live = time_major(captions.mask > 0)
    # A product with a transposed operand would rearrange the matrix at every step.
    transposed = list(map(tf.linalg.matrix_transpose, matrices))

    def body(position: tf.Tensor, d_state: Nest, d_others: Nest, arrays: Nest) -> Nest:
        position -= 1
        recorded, is_live, d_step = at_position((activations, live, d_results), position)
        operands: list[tf.Tensor] = []
        products: list[tf.Tensor] = []

        def from_record(operand: tf.Tensor, _matrix: tf.Tensor) -> tf.Tensor:
            backward = partial(live_product, is_live, matrix=transposed[len(products)])
            products.append(with_gradient(recorded.products[len(products)], operand, backward))
            operands.append(operand)
            tape.watch(products[-1])
            return products[-1]

        dropout = captions.dropout.at(position)
        with tf.GradientTape() as tape, intercepted(from_record):
            tape.watch((floats_of(recorded.state), recorded.inputs, others))
            state, step = stepper.step(recorded.state, recorded.inputs, is_live, dropout)
            # One tensor may be a state and an output at once, so the gradients are summed here.
            results = floats_of((state, step.output, step.hidden))
            pairs = zip(results, tf.nest.flatten((d_state, d_step)), strict=True)
            surrogate = tf.add_n([tf.reduce_sum(value * gradient) for value, gradient in pairs])
        sources = (floats_of(recorded.state), recorded.inputs, products, others)
        d_state, d_inputs, d_products, d_here = tape.gradient(
            surrogate, sources, unconnected_gradients="zero"
        )
        d_others = [total + part for total, part in zip(d_others, d_here, strict=True)]
        arrays = write_arrays(arrays, position, (d_inputs, operands, d_products))
        return position, d_state, d_others, arrays

    first, positions = at_position(activations, 0), live.shape[0]
    first_operands = [
        tf.zeros([*shape_of(product)[:-1], shape_of(matrix)[-2]])
        for product, matrix in zip(first.products, matrices, strict=True)
    ]
    arrays = new_arrays((first.inputs, first_operands, list(first.products)), positions)
    d_state, d_others = tf.nest.map_structure(tf.zeros_like, (floats_of(first.state), list(others)))
    longest = tf.reduce_sum(tf.cast(tf.reduce_any(live, axis=[1, 2]), tf.int32))
    _, d_state, d_others, arrays = tf.while_loop(
        lambda position, *_: position > 0,
        keeping_shapes(body),
        (longest, d_state, d_others, arrays),
    )
    d_inputs, operands, d_products = stack_arrays(arrays, positions)
    d_matrices = list(map(partial(_matrix_gradient, live), matrices, operands, d_products))
    return d_state, d_inputs, d_matrices, d_others


def _matrix_gradient(
    live: tf.Tensor, matrix: tf.Tensor, operands: tf.Tensor, d_products: tf.Tensor
) -> tf.Tensor:
    """Returns the gradient of one `step_product`'s matrix, summed over all positions."""
    if matrix.shape.rank > 2:
        return mixed(partial(tf.einsum, "tirm,tirn->imn"), operands, d_products)
    return LiveRows(live, _TOKEN_SHARES).run(
        lambda rows: mixed(tf.matmul, *rows.take((operands, d_products)), transpose_a=True),
        matrix.shape.num_elements(),
    )
