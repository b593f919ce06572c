"""Skips the rows that are padding or finished, which are nearly half of a real batch.

XLA needs fixed shapes, and a mask saves it no work. So `RowSkipper` moves the needed rows to the
front, and computes the smallest of a few compiled sizes that holds them. Without XLA, sizes may
vary, and `PackedTokens` takes exactly the needed rows.

In each class, `needed` is a boolean tensor of any shape. A "tensor of all rows" has that shape,
and then any further axes.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial

import tensorflow as tf

from tfscst.models.tensors import Nest, shape_of
from tfscst.support.private_api import switch_case

_CHUNKS = 6
_LARGEST_CHUNK = 400
_LEAST_SAVING = 16_000_000  # multiplications that a smaller size must save, to be worth compiling


class PackedTokens:
    """Exactly the needed rows, as one flat batch whose size is known only when it runs."""

    def __init__(self, needed: tf.Tensor) -> None:
        self._needed = needed
        self._indices = tf.cast(tf.where(needed), tf.int32)

    def take(self, tensors: Nest) -> Nest:
        """Maps each tensor of all rows to [needed rows, ...]."""
        return tf.nest.map_structure(lambda tensor: tf.gather_nd(tensor, self._indices), tensors)

    def put_back(self, values: tf.Tensor) -> tf.Tensor:
        """Maps [needed rows, ...] to a tensor of all rows, with zeros for the others."""
        shape = [*shape_of(self._needed), *shape_of(values)[1:]]
        spread = tf.scatter_nd(self._indices, values, shape)
        spread.set_shape([*self._needed.shape, *values.shape[1:]])
        return spread


class SelectedRows:
    """A fixed number of rows, as one flat batch. By default, all rows are selected.

    Args:
        indices: those of the selected rows, in the flattened `needed`.
        places: for each of all rows, its index in `indices`, or a larger one if it is not there.
    """

    def __init__(
        self, needed: tf.Tensor, indices: tf.Tensor | None = None, places: tf.Tensor | None = None
    ) -> None:
        self._needed = needed
        self.indices = indices
        self._places = places

    def take(self, tensors: Nest) -> Nest:
        """Maps each tensor of all rows to [selected rows, ...]."""

        def take(tensor: tf.Tensor) -> tf.Tensor:
            flat = tf.reshape(tensor, [-1, *shape_of(tensor)[self._needed.shape.rank :]])
            return flat if self.indices is None else tf.gather(flat, self.indices)

        return tf.nest.map_structure(take, tensors)

    def place_of(self, rows: tf.Tensor) -> tf.Tensor:
        """Maps the flat indices of needed rows to their indices among the selected ones."""
        return rows if self.indices is None else tf.gather(self._places, rows)

    def put_back(self, values: tf.Tensor) -> tf.Tensor:
        """Maps [selected rows, ...] to a tensor of all rows, with zeros for the others."""
        if self.indices is not None:
            places = tf.minimum(self._places, self.indices.shape[0] - 1)
            is_selected = tf.reshape(self._places == places, [-1, *[1] * (values.shape.rank - 1)])
            values = tf.where(is_selected, tf.gather(values, places), 0.0)
        return tf.reshape(values, [*shape_of(self._needed), *shape_of(values)[1:]])


class RowSkipper:
    """Runs a function on the needed rows, and perhaps on others, whose results must not matter.

    Args:
        cost: the function's multiplications for one row. A cheap function runs on all rows.
        shares: the smaller sizes to compile, as shares of `most`. Each costs time to compile.
        most: the most rows that can be needed, if that is fewer than all.
    """

    def __init__(
        self,
        needed: tf.Tensor,
        cost: int,
        shares: Sequence[float] = (0.25, 0.5, 0.75),
        most: int | None = None,
    ) -> None:
        self._needed = needed
        self._total = needed.shape.num_elements()
        self._most = min(most, self._total) if most and self._total else self._total
        self.smaller_sizes: list[int] = []
        # Choosing a size makes a GPU wait for the host, and a GPU has arithmetic to spare.
        if self._most is not None and not tf.config.list_logical_devices("GPU"):
            for size in sorted({math.ceil(share * self._most) for share in shares}):
                if (self._most - size) * cost >= _LEAST_SAVING:
                    self.smaller_sizes.append(size)

    def run(self, function: Callable[[SelectedRows], Nest]) -> Nest:
        """Calls `function` once, on the smallest compiled size that holds the needed rows.

        The shapes of its results must not depend on the number of rows that it gets.
        """
        if not self.smaller_sizes:
            return function(SelectedRows(self._needed))

        def branch(size: int) -> Nest:
            if size == self._total:
                return function(SelectedRows(self._needed))
            order, places = self._needed_first()
            return function(SelectedRows(self._needed, order[:size], places))

        branches = [partial(branch, size) for size in (*self.smaller_sizes, self._most)]
        too_small = tf.reduce_sum(tf.cast(self._count() > self.smaller_sizes, tf.int32))
        return switch_case(too_small, branches)

    def in_chunks(self, function: Callable[[SelectedRows], tuple[Nest, Nest]]) -> tuple[Nest, Nest]:
        """Calls `function` on one chunk of rows after another, until the needed ones are done.

        The function returns two nests. The first has tensors [chunk's rows, ...], which are joined
        into tensors of all rows. The second has tensors that are summed over the chunks.
        """
        everything = SelectedRows(self._needed)
        if not self.smaller_sizes:
            by_row, totals = function(everything)
            return tf.nest.map_structure(everything.put_back, by_row), totals
        wanted = min(self._total / _CHUNKS, _LARGEST_CHUNK)
        divisors = (size for size in range(1, self._total + 1) if self._total % size == 0)
        size = min(divisors, key=lambda size: abs(math.log(size / wanted)))
        order, _ = self._needed_first()
        count = self._count()

        def chunk_at(start: tf.Tensor | int) -> SelectedRows:
            indices = tf.ensure_shape(tf.slice(order, [start], [size]), [size])
            return SelectedRows(self._needed, indices)

        def body(start: tf.Tensor, by_row: Nest, totals: Nest) -> Nest:
            chunk = chunk_at(start)
            new_rows, sums = function(chunk)
            indices = tf.expand_dims(chunk.indices, 1)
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

    def _count(self) -> tf.Tensor:
        return tf.reduce_sum(tf.cast(self._needed, tf.int32))

    def _needed_first(self) -> tuple[tf.Tensor, tf.Tensor]:
        """Returns the rows' indices with the needed ones first, and each row's place among them."""
        needed = tf.reshape(self._needed, [-1])
        rows = tf.range(self._total)
        needed_before = tf.cumsum(tf.cast(needed, tf.int32), exclusive=True)
        places = tf.where(needed, needed_before, self._count() + rows - needed_before)
        return tf.scatter_nd(places[:, None], rows, [self._total]), places
