"""Makes a rollout's activations differentiable, without running the rollout again.

This is backpropagation through time, written once for every decoder. Against differentiating
the loop itself, it saves in three ways:

- the loop runs back from the last step that any row needed, not from the length limit;
- each `step_product` takes its result from the trace, and only cheap ops such as the attention's
  tanh are computed again, so they need no memory;
- the gradient of a `step_product`'s matrix is one large product, after the loop.
"""

from collections.abc import Sequence
from functools import partial

import tensorflow as tf

from tfscst.decoding.distinct_words import embed_for_gradient
from tfscst.decoding.known_gradients import those_used, with_gradient
from tfscst.decoding.live_rows import OF_TOKENS, LiveRows
from tfscst.decoding.loop import (
    Frame,
    Trace,
    empty_sequence,
    keeping_shapes,
    repeat_rows,
    write_at,
)
from tfscst.models.decoder import Decoder, Nest
from tfscst.models.precision import mixed
from tfscst.models.recurrent.products import intercepted
from tfscst.text.vocabulary import BOS

_ZERO = tf.UnconnectedGradients.ZERO


def replay(
    decoder: Decoder, image: Nest, state: Nest, words: tf.Tensor, trace: Trace
) -> tuple[Nest, tf.Tensor]:
    """Returns every step's `output` and `hidden`, [positions, images, rows, ...], with gradients.

    Args:
        image, state: from `decoder.begin`.
        words: [positions, images, rows], the words that the traced rows chose or were forced.
        trace: from the `decode` call that chose them.
    """
    state = repeat_rows(state, words.shape[2])
    read = tf.concat([tf.fill(tf.shape(words[:1]), BOS), words[:-1]], axis=0)
    matrices, others = _constants_of_a_step(decoder, image, _frame_at(trace.frames, 0))
    return with_gradient(
        (trace.frames.output, trace.frames.hidden),
        (state, embed_for_gradient(decoder, read), matrices, others),
        lambda d_results: _backward(decoder, image, trace, d_results, matrices, others),
    )


def _constants_of_a_step(
    decoder: Decoder, image: Nest, frame: Frame
) -> tuple[list[tf.Tensor], list[tf.Tensor]]:
    """Finds what every step reads: the matrices of its products, and other tensors and weights.

    Only the graph of this step is used, so it is never run.
    """
    matrices = []

    def noting(inputs: tf.Tensor, matrix: tf.Tensor) -> tf.Tensor:
        matrices.append(matrix)
        return tf.matmul(inputs, tf.stop_gradient(matrix))

    floats = {it.ref(): it for it in tf.nest.flatten(image) if it.dtype.is_floating}
    with tf.GradientTape() as tape, intercepted(noting):
        tape.watch(list(floats.values()))
        step = decoder.step(image, frame.state, frame.word)
    candidates = [*floats.values(), *(weight.value for weight in decoder.trainable_weights)]
    return matrices, those_used(tape, (step.state, step.output, step.hidden), candidates)


def _backward(
    decoder: Decoder,
    image: Nest,
    trace: Trace,
    d_results: Nest,
    matrices: Sequence[tf.Tensor],
    others: Sequence[tf.Tensor],
) -> Nest:
    """Returns the gradients of the first state, the embedded words, `matrices` and `others`."""

    def body(position: tf.Tensor, d_state: Nest, d_others: Nest, saved: Nest) -> Nest:
        position -= 1
        frame = _frame_at(trace.frames, position)
        d_output, d_hidden = _frame_at(d_results, position)
        inputs: list[tf.Tensor] = []
        products: list[tf.Tensor] = []

        def from_trace(operand: tf.Tensor, matrix: tf.Tensor) -> tf.Tensor:
            backward = partial(LiveRows(frame.live).product, matrix=matrix, transpose=True)
            products.append(with_gradient(frame.products[len(products)], operand, backward))
            inputs.append(operand)
            tape.watch(products[-1])
            return products[-1]

        with tf.GradientTape() as tape, intercepted(from_trace):
            tape.watch((frame.state, frame.word, others))
            step = decoder.step(image, frame.state, frame.word)
            # One tensor may be a state and an output at once, so the gradients are summed here.
            pairs = zip(
                tf.nest.flatten((step.state, step.output, step.hidden)),
                tf.nest.flatten((d_state, d_output, d_hidden)),
                strict=True,
            )
            objective = tf.add_n([tf.reduce_sum(value * gradient) for value, gradient in pairs])
        d_state, d_word, d_products, d_step = tape.gradient(
            objective, (frame.state, frame.word, products, others), unconnected_gradients=_ZERO
        )
        d_others = [total + part for total, part in zip(d_others, d_step, strict=True)]
        return position, d_state, d_others, write_at(saved, position, (d_word, inputs, d_products))

    first = _frame_at(trace.frames, 0)
    inputs = [
        tf.matmul(product, matrix, transpose_b=True)  # for its shape only
        for product, matrix in zip(first.products, matrices, strict=True)
    ]
    saved = empty_sequence((first.word, inputs, list(first.products)), trace.frames.word.shape[0])
    d_state, d_others = tf.nest.map_structure(tf.zeros_like, (first.state, list(others)))
    _, d_state, d_others, (d_words, inputs, d_products) = tf.while_loop(
        lambda position, *_: position > 0,
        keeping_shapes(body),
        (trace.steps, d_state, d_others, saved),
    )
    tokens = LiveRows(trace.frames.live, OF_TOKENS)
    d_matrices = list(map(partial(_matrix_gradient, tokens), matrices, inputs, d_products))
    return d_state, d_words, d_matrices, d_others


def _matrix_gradient(
    live: LiveRows, matrix: tf.Tensor, inputs: tf.Tensor, d_products: tf.Tensor
) -> tf.Tensor:
    if matrix.shape.rank > 2:
        return mixed(partial(tf.einsum, "tirm,tirn->imn"), inputs, d_products)
    return live.run(
        lambda front: mixed(
            tf.matmul, front.take(inputs), front.take(d_products), transpose_a=True
        ),
        matrix.shape.num_elements(),
    )


def _frame_at(sequence: Nest, position: tf.Tensor | int) -> Nest:
    return tf.nest.map_structure(lambda it: it[position], sequence)
