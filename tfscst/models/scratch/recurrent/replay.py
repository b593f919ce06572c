"""Backpropagation through time that repeats none of a recurrent step's matrix products.

- Each `step_product` takes its result from the record. Only cheap ops such as the attention's tanh
  are computed again, so they need no memory.
- The gradient of a `step_product`'s matrix is one large product after the loop, where a thin one
  at each step would run far below the machine's rate.

Tensors of a whole caption are [positions, images, rows, ...]. `d_x` is the gradient of `x`.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

import tensorflow as tf

from tfscst.models.backpropagation import Backpropagation
from tfscst.models.custom_gradients import with_gradient
from tfscst.models.live_rows import LiveRows
from tfscst.models.scratch.recurrent.distinct_words import embed_for_gradient
from tfscst.models.scratch.recurrent.products import intercepted, live_product
from tfscst.models.stepper import Activations
from tfscst.models.tensors import Nest, at_position, shape_of
from tfscst.support.precision import mixed

_TOKEN_SHARES = (0.25, 0.5, 0.64, 0.8)  # of a batch's positions, that its tokens are compiled for


class Replay(Backpropagation):
    """Reuses each step's recorded products, and differentiates their matrices after the loop."""

    def embed(self, ids: tf.Tensor) -> Nest:
        return embed_for_gradient(self.stepper.decoder, ids)

    def find_constants(self) -> list[tf.Tensor]:
        """Returns what every step reads, except the products' matrices, which it stores apart."""
        self._matrices: list[tf.Tensor] = []

        def note_matrix(inputs: tf.Tensor, matrix: tf.Tensor) -> tf.Tensor:
            self._matrices.append(matrix)
            return tf.matmul(inputs, tf.stop_gradient(matrix))

        with intercepted(note_matrix):
            constants = super().find_constants()
        # A product with a transposed operand would rearrange the matrix at every step.
        self._transposed = list(map(tf.linalg.matrix_transpose, self._matrices))
        return constants

    def deferred_sources(self) -> list[tf.Tensor]:
        return self._matrices

    def deferred_gradients(self, values: Nest, gradients: Nest) -> list[tf.Tensor]:
        return list(map(self._matrix_gradient, self._matrices, values, gradients))

    def collected_example(self) -> tuple[Nest, Nest]:
        products = list(at_position(self.steps.activations.products, 0))
        operands = [
            tf.zeros([*shape_of(product)[:-1], shape_of(matrix)[-2]])
            for product, matrix in zip(products, self._matrices, strict=True)
        ]
        return operands, products

    @contextmanager
    def collecting(
        self, tape: tf.GradientTape, position: tf.Tensor, recorded: Activations
    ) -> Iterator[tuple[Nest, Nest]]:
        live = at_position(self.live, position)
        operands: list[tf.Tensor] = []
        products: list[tf.Tensor] = []

        def from_record(operand: tf.Tensor, _matrix: tf.Tensor) -> tf.Tensor:
            backward = partial(live_product, live, matrix=self._transposed[len(products)])
            products.append(with_gradient(recorded.products[len(products)], operand, backward))
            operands.append(operand)
            tape.watch(products[-1])
            return products[-1]

        with intercepted(from_record):
            yield operands, products

    def _matrix_gradient(
        self, matrix: tf.Tensor, operands: tf.Tensor, d_products: tf.Tensor
    ) -> tf.Tensor:
        """Returns the gradient of one `step_product`'s matrix, summed over all positions."""
        if matrix.shape.rank > 2:
            return mixed(partial(tf.einsum, "tirm,tirn->imn"), operands, d_products)
        return LiveRows(self.live, _TOKEN_SHARES).run(
            lambda rows: mixed(tf.matmul, *rows.take((operands, d_products)), transpose_a=True),
            matrix.shape.num_elements(),
        )
