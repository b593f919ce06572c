"""The least time that a step could take: its matrix products, at the rate of a large one."""

import time

import numpy as np
import tensorflow as tf
from worker import Work
from workloads import REFERENCES

_SIDE, _TRIES = 2048, 10


def product_rate() -> float:
    """Returns the best floating-point operations a second."""
    matrix, best = tf.random.normal([_SIDE, _SIDE]), np.inf
    product = tf.function(lambda matrix: matrix @ matrix, jit_compile=True, autograph=False)
    for _ in range(_TRIES):
        started = time.perf_counter()
        product(matrix)[0, 0].numpy()
        best = min(best, time.perf_counter() - started)
    return 2 * _SIDE**3 / best


def operations(work: Work, words: float) -> float:
    """Counts a training step's products, for captions of so many `words` and no padding.

    A weight costs two operations forward, two for its input's gradient and two for its own.
    Features need no gradient. SCST's greedy caption is taken to be as long as a sample.
    The words' projection is left out, because it is needed only once for each distinct word.
    """
    workload = np.load(work.workload)
    sizes = {name: workload[name].size for name in workload if name.endswith("kernel")}
    sizes.pop("lstm.from_input.kernel")
    for_image = sizes.pop("image_embedding.kernel", 0)
    for_region = sum(sizes.pop(f"attention.to_{part}.kernel", 0) for part in ("key", "value"))
    for_token = sum(sizes.values()) * (6 * REFERENCES + 2 * (work.task == "scst"))
    tokens = min(words + 1, int(workload["max_length"]))
    return work.images * (
        4 * (for_image + int(workload["shape"][1]) * for_region) + tokens * for_token
    )
