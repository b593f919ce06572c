"""Skips the rows that are padding or finished, which are nearly half of a real batch.

XLA needs fixed shapes, and a mask saves it no work. So the live rows are moved to the front, and
only a few compiled sizes of that front are computed. This is private to the output layer and the
recurrent decoders.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial

import tensorflow as tf

from tfscst.models.tensors import Nest, shape_of
from tfscst.support.private_api import switch_case

# The shares of the rows that are compiled, besides the whole. Each costs time to compile.
STEP_SHARES = (0.25, 0.5, 0.75)
_CHUNKS, _LARGEST_CHUNK = 6, 400
_LEAST_SAVING = 16_000_000  # multiplications that a smaller size must save, to be worth compiling


class CompactedRows:
    """A selection of rows, which a function computes on as one flat batch.

    Args:
        live: booleans of any shape. A tensor of all rows has that shape, and then further axes.
        rows: the indices of the selected rows in the flattened `live`. None selects all of them.
        places: for each of all rows, its index in `rows`, or a larger one if it is not selected.
    """

    def __init__(
        self, live: tf.Tensor, rows: tf.Tensor | None = None, places: tf.Tensor | None = None
    ) -> None:
        self._live, self.rows, self._places = live, rows, places

    def take(self, tensors: Nest) -> Nest:
        """Maps each tensor of all rows to [selected rows, ...]."""

        def take(tensor: tf.Tensor) -> tf.Tensor:
            flat = tf.reshape(tensor, [-1, *shape_of(tensor)[self._live.shape.rank :]])
            return flat if self.rows is None else tf.gather(flat, self.rows)

        return tf.nest.map_structure(take, tensors)

    def place_of(self, rows: tf.Tensor) -> tf.Tensor:
        """Maps the flat indices of live rows to their indices among the selected ones."""
        return rows if self.rows is None else tf.gather(self._places, rows)

    def put_back(self, values: tf.Tensor) -> tf.Tensor:
        """Maps [selected rows, ...] to a tensor of all rows, with zeros for the others."""
        if self.rows is not None:
            places = tf.minimum(self._places, self.rows.shape[0] - 1)
            is_selected = tf.reshape(self._places == places, [-1, *[1] * (values.shape.rank - 1)])
            values = tf.where(is_selected, tf.gather(values, places), 0.0)
        return tf.reshape(values, [*shape_of(self._live), *shape_of(values)[1:]])


class LiveRows:
    """Runs functions on the live rows, and perhaps on some others, whose results must not matter.

    Each method takes a `cost`: the function's multiplications for one row. Cheap functions run on
    all rows.

    Args:
        live: booleans of any shape. A tensor of all rows has that shape, and then further axes.
        shares: the sizes to compile, as shares of `most`.
        most: the most rows that can be live, if that is fewer than all.
    """

    def __init__(
        self, live: tf.Tensor, shares: Sequence[float] = STEP_SHARES, most: int | None = None
    ) -> None:
        self._live, self._shares, self._total = live, shares, live.shape.num_elements()
        self._most = min(most, self._total) if most and self._total else self._total

    def skips(self, cost: int) -> bool:
        """Returns whether a function of this cost would run on fewer than all rows."""
        return bool(self._smaller_sizes(cost))

    def run(self, function: Callable[[CompactedRows], Nest], cost: int) -> Nest:
        """Calls `function` once, on the smallest compiled size that holds the live rows.

        The shapes of its results must not depend on the number of rows that it gets.
        """
        if not (smaller := self._smaller_sizes(cost)):
            return function(CompactedRows(self._live))

        def branch(size: int) -> Nest:
            if size == self._total:
                return function(CompactedRows(self._live))
            order, places = self._sorted()
            return function(CompactedRows(self._live, order[:size], places))

        smallest = tf.reduce_sum(tf.cast(self._count() > smaller, tf.int32))
        return switch_case(smallest, [partial(branch, size) for size in (*smaller, self._most)])

    def in_chunks(
        self, function: Callable[[CompactedRows], tuple[Nest, Nest]], cost: int
    ) -> tuple[Nest, Nest]:
        """Calls `function` on one chunk of rows after another, until the live ones are done.

        The function returns two nests. The first has tensors [chunk's rows, ...], which are joined
        into tensors of all rows. The second has tensors that are summed over the chunks.
        """
        everything = CompactedRows(self._live)
        if not self.skips(cost):
            by_row, totals = function(everything)
            return tf.nest.map_structure(everything.put_back, by_row), totals
        wanted = min(self._total / _CHUNKS, _LARGEST_CHUNK)
        divisors = (size for size in range(1, self._total + 1) if self._total % size == 0)
        size = min(divisors, key=lambda size: abs(math.log(size / wanted)))
        order, count = self._sorted()[0], self._count()

        def chunk_at(start: tf.Tensor | int) -> CompactedRows:
            return CompactedRows(
                self._live, tf.ensure_shape(tf.slice(order, [start], [size]), [size])
            )

        def body(start: tf.Tensor, by_row: Nest, totals: Nest) -> Nest:
            new_rows, sums = function(chunk := chunk_at(start))
            indices = tf.expand_dims(chunk.rows, 1)
            by_row = tf.nest.map_structure(
                lambda old, new: tf.tensor_scatter_nd_update(old, indices, new), by_row, new_rows
            )
            return start + size, by_row, tf.nest.map_structure(tf.add, totals, sums)

        by_row, totals = function(chunk_at(0))  # only its shapes are used, so it never runs
        by_row = tf.nest.map_structure(lambda new: tf.zeros([self._total, *new.shape[1:]]), by_row)
        totals = tf.nest.map_structure(lambda total: tf.zeros(total.shape), totals)
        _, by_row, totals = tf.while_loop(
            lambda start, *_: start < count, body, (0, by_row, totals)
        )
        return tf.nest.map_structure(everything.put_back, by_row), totals

    def _smaller_sizes(self, cost: int) -> list[int]:
        # A switch makes a GPU wait for the host, and a GPU has arithmetic to spare.
        if self._most is None or tf.config.list_logical_devices("GPU"):
            return []
        sizes = {math.ceil(share * self._most) for share in self._shares}
        return sorted(size for size in sizes if (self._most - size) * cost >= _LEAST_SAVING)

    def _count(self) -> tf.Tensor:
        return tf.reduce_sum(tf.cast(self._live, tf.int32))

    def _sorted(self) -> tuple[tf.Tensor, tf.Tensor]:
        """Returns the rows' indices with the live ones first, and each row's place among them."""
        live, rows = tf.cast(tf.reshape(self._live, [-1]), tf.int32), tf.range(self._total)
        before = tf.cumsum(live, exclusive=True)
        places = tf.where(live > 0, before, self._count() + rows - before)
        return tf.scatter_nd(places[:, None], rows, [self._total]), places
