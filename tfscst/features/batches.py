"""Streams cached features and references through tf.data, in batches of one fixed shape."""

from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from tfscst.data.references import References
from tfscst.features.cache import CachedFeatures

_BATCHES_AHEAD = 4


def batches(
    features: CachedFeatures,
    order: Sequence[int] | np.ndarray,
    batch_size: int,
    with_regions: bool,
    references: References | None = None,
    shuffle_seed: Sequence[int] = (),
    replicas: int = 1,
    teacher_states: np.ndarray | None = None,
) -> tf.data.Dataset:
    """Returns the images of `order` as `Captioner` batches.

    Rows of weight 0 fill up the last batch, and make every batch divide among the replicas, so
    that the step is compiled once.
    """
    rows = -(-batch_size // replicas) * replicas

    def read(start: int) -> dict[str, np.ndarray]:
        chosen = np.asarray(order[start : start + batch_size])
        images = np.resize(chosen, rows).tolist()
        batch = features.read(images, with_regions)
        batch["example_id"] = np.array(images, np.int32)
        batch["weight"] = (np.arange(rows) < len(chosen)).astype(np.float32)
        if references is not None:
            batch["references"] = references.padded(images, shuffle_seed)
        if teacher_states is not None:
            batch["teacher_state"] = teacher_states[images]
        return batch

    example = read(0)

    def load(start: tf.Tensor) -> dict[str, tf.Tensor]:
        types = [it.dtype for it in example.values()]
        values = tf.numpy_function(lambda start: list(read(start).values()), [start], types)
        return {
            name: tf.ensure_shape(value, example[name].shape)
            for name, value in zip(example, values, strict=True)
        }

    # Nothing here is tuned, and the tuner's thread can miss its call to stop. The end of an epoch
    # then hangs until that thread wakes by itself.
    options = tf.data.Options()
    options.autotune.enabled = False
    starts = tf.data.Dataset.range(0, len(order), batch_size)
    return starts.map(load).prefetch(_BATCHES_AHEAD).with_options(options)
