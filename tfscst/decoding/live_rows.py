"""Skips the rows that are padding or finished, which are nearly half of a real batch.

XLA needs fixed shapes, and a mask saves it no work. So the live rows are moved to the front, and a
switch picks the smallest of a few compiled sizes that holds them.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial

import tensorflow as tf

from tfscst.models.decoder import Nest
from tfscst.models.precision import mixed

# The shares of the rows that are compiled, besides the whole. Each costs time to compile.
OF_A_STEP = (0.25, 0.5, 0.75)
OF_TOKENS = (0.25, 0.5, 0.64, 0.8)
OF_DISTINCT_WORDS = (0.2, 0.35, 0.6)
_CHUNKS, _LARGEST_CHUNK = 6, 400
_LEAST_SAVING = 16_000_000  # multiplications that a smaller size must save, to be worth compiling


class LiveRows:
    """Runs functions on the rows that matter.

    Args:
        live: booleans of any shape. Tensors of rows have that shape, and then further axes.
        shares: the sizes to compile.
        most: the most rows that can be live, if it is fewer than all.
    """

    def __init__(
        self, live: tf.Tensor, shares: Sequence[float] = OF_A_STEP, most: int | None = None
    ) -> None:
        self._live, self._shares, self._total = live, shares, live.shape.num_elements()
        self._most = min(most, self._total) if most and self._total else self._total

    def skips(self, cost: int) -> bool:
        return bool(self._smaller_sizes(cost))

    def run(self, function: Callable[["Front"], Nest], cost: int) -> Nest:
        """Calls `function` on the live rows and perhaps some others, which must not matter.

        Args:
            function: its results' shapes must not depend on the number of rows.
            cost: its multiplications for each row.
        """
        if not (smaller := self._smaller_sizes(cost)):
            return function(Front(self._live))

        # Sorted in the branches: XLA's compiler would evaluate the sums in a switch's inputs.
        def branch(size: int) -> Nest:
            if size == self._total:
                return function(Front(self._live))
            order, places = self._sorted()
            return function(Front(self._live, order[:size], places))

        smallest = tf.reduce_sum(tf.cast(self._count() > smaller, tf.int32))
        return tf.switch_case(smallest, [partial(branch, it) for it in (*smaller, self._most)])

    def sum(self, function: Callable[["Front"], Nest], cost: int) -> Nest:
        """As `run`, but adds up the results of chunks of rows, which takes less memory."""
        if not self.skips(cost):
            return function(Front(self._live))
        wanted = min(self._total / _CHUNKS, _LARGEST_CHUNK)
        divisors = (it for it in range(1, self._total + 1) if self._total % it == 0)
        size = min(divisors, key=lambda it: abs(math.log(it / wanted)))
        (order, places), count = self._sorted(), self._count()

        def chunk(start: tf.Tensor | int) -> Nest:
            rows = tf.ensure_shape(tf.slice(order, [start], [size]), [size])
            return function(Front(self._live, rows, places - start))

        def add(start: tf.Tensor, totals: Nest) -> tuple[tf.Tensor, Nest]:
            return start + size, tf.nest.map_structure(tf.add, totals, chunk(start))

        zeros = tf.nest.map_structure(lambda it: tf.zeros(it.shape), chunk(0))
        return tf.while_loop(lambda start, _: start < count, add, (0, zeros))[1]

    def product(self, inputs: tf.Tensor, matrix: tf.Tensor, transpose: bool = False) -> tf.Tensor:
        """Returns `inputs @ matrix` in the live rows. The others hold that, or zeros."""
        if matrix.shape.rank > 2:
            return mixed(tf.matmul, inputs, matrix, transpose_b=transpose)

        def multiply(front: Front) -> tf.Tensor:
            return front.put_back(
                mixed(tf.matmul, front.take(inputs), matrix, transpose_b=transpose)
            )

        return self.run(multiply, matrix.shape.num_elements())

    def _smaller_sizes(self, cost: int) -> list[int]:
        # A switch makes a GPU wait for the host, and a GPU has arithmetic to spare.
        if self._most is None or tf.config.list_logical_devices("GPU"):
            return []
        sizes = {math.ceil(share * self._most) for share in self._shares}
        return sorted(size for size in sizes if (self._most - size) * cost >= _LEAST_SAVING)

    def _count(self) -> tf.Tensor:
        return tf.reduce_sum(tf.cast(self._live, tf.int32))

    def _sorted(self) -> tuple[tf.Tensor, tf.Tensor]:
        """Returns the rows with the live ones first, and each row's place there."""
        live, rows = tf.cast(tf.reshape(self._live, [-1]), tf.int32), tf.range(self._total)
        before = tf.cumsum(live, exclusive=True)
        places = tf.where(live > 0, before, self._count() + rows - before)
        return tf.scatter_nd(places[:, None], rows, [self._total]), places


class Front:
    """The rows that are computed: those listed in `rows`, or all of them."""

    def __init__(
        self, live: tf.Tensor, rows: tf.Tensor | None = None, places: tf.Tensor | None = None
    ) -> None:
        self._live, self._rows, self._places = live, rows, places

    def take(self, tensor: tf.Tensor) -> tf.Tensor:
        """Maps a tensor of all rows to [front, ...]."""
        flat = tf.reshape(tensor, [-1, *tensor.shape[self._live.shape.rank :]])
        return flat if self._rows is None else tf.gather(flat, self._rows)

    def place_of(self, rows: tf.Tensor) -> tf.Tensor:
        """Returns where live `rows`, counted over all axes, lie in the front."""
        return rows if self._rows is None else tf.gather(self._places, rows)

    def put_back(self, values: tf.Tensor) -> tf.Tensor:
        """Maps [front, ...] to a tensor of all rows, with zeros for those that were left out."""
        if self._rows is not None:
            places = tf.clip_by_value(self._places, 0, self._rows.shape[0] - 1)
            computed = tf.reshape(self._places == places, [-1, *[1] * (values.shape.rank - 1)])
            values = tf.where(computed, tf.gather(values, places), 0.0)
        shape = tf.concat([tf.shape(self._live), values.shape[1:]], axis=0)
        return tf.ensure_shape(tf.reshape(values, shape), self._live.shape + values.shape[1:])
