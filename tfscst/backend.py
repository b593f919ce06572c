"""Imports TensorFlow and Keras, set up for tfscst and without their start-up noise."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from tfscst.support.errors import InputError

_STANDARD_ERROR = 2


def load_tensorflow() -> None:
    """Call this before importing any module that needs TensorFlow."""
    shows_noise = os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3") != "3"
    # oneDNN is left to TensorFlow. Forced on, it takes a minute for a batch of one photo on AVX2.
    os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")  # else it takes all of the memory
    os.environ["KERAS_BACKEND"] = "tensorflow"
    with _standard_error_hidden(not shows_noise and "tensorflow" not in sys.modules):
        import keras
        import tensorflow as tf

        if not shows_noise:
            tf.get_logger().setLevel("ERROR")
    if keras.backend.backend() != "tensorflow":
        raise InputError("tfscst needs Keras's TensorFlow backend. Set KERAS_BACKEND=tensorflow.")


@contextmanager
def _standard_error_hidden(hidden: bool) -> Iterator[None]:
    """Some of TensorFlow's C++ libraries write before they read the log level."""
    original = os.dup(_STANDARD_ERROR)
    try:
        if hidden:
            with open(os.devnull, "wb") as nowhere:  # noqa: PTH123
                os.dup2(nowhere.fileno(), _STANDARD_ERROR)
        yield
    finally:
        os.dup2(original, _STANDARD_ERROR)
        os.close(original)
