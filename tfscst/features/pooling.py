"""Pools feature maps of any size to a fixed grid, by the adaptive pooling of the SCST paper.

Each side of a map is split into `grid` bins. Bins overlap when `grid` does not divide the side, and
cells repeat when the map is smaller than the grid.
"""

import tensorflow as tf


def adaptive_max_pool(maps: tf.Tensor, grid: int) -> tf.Tensor:
    """Returns each bin's maximum: [batch, height, width, size] to [batch, grid, grid, size]."""
    for axis in (1, 2):
        if maps.shape[axis] != grid:
            starts, ends = _bins(tf.shape(maps)[axis], grid)
            # Shorter bins repeat their last cell, which leaves their maximum as it is.
            members = tf.minimum(starts + tf.range(tf.reduce_max(ends - starts)), ends - 1)
            maps = tf.reduce_max(tf.gather(maps, members, axis=axis), axis=axis + 1)
    return maps


def adaptive_mean_pool(maps: tf.Tensor, grid: int) -> tf.Tensor:
    """Returns each bin's average: [batch, height, width, size] to [batch, grid, grid, size].

    The height and width must be known when the graph is traced.
    """

    def cell_weights(cells: int) -> tf.Tensor:
        """Returns each cell's weight in each bin's average, as [grid, cells]."""
        starts, ends = _bins(cells, grid)
        is_member = (starts <= tf.range(cells)) & (tf.range(cells) < ends)
        return tf.cast(is_member, tf.float32) / tf.cast(ends - starts, tf.float32)

    by_rows = tf.einsum("gh,bhwn->bgwn", cell_weights(maps.shape[1]), maps)
    return tf.einsum("kw,bgwn->bgkn", cell_weights(maps.shape[2]), by_rows)


def _bins(cells: tf.Tensor | int, grid: int) -> tuple[tf.Tensor, tf.Tensor]:
    """Returns the start and the exclusive end of each bin along a side, both as [grid, 1]."""
    edges = tf.range(grid + 1)[:, None] * cells
    return edges[:-1] // grid, -(-edges[1:] // grid)
