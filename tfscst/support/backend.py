"""Imports TensorFlow and Keras, set up for tfscst and without their start-up noise."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

from tfscst.support.compiled_programs import keep_compiled_programs
from tfscst.support.errors import InputError, TrainingError, is_out_of_memory
from tfscst.support.garbage import without_garbage_collection

_STANDARD_ERROR = 2


def load_tensorflow() -> None:
    """Configures and imports TensorFlow and Keras. Call it before anything else imports them."""
    shows_logs = os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3") != "3"
    # oneDNN is left to TensorFlow. Forced on, it takes a minute for a batch of one photo on AVX2.
    os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")  # else it takes all of the memory
    os.environ["KERAS_BACKEND"] = "tensorflow"
    is_first_import = "tensorflow" not in sys.modules
    if is_first_import:
        keep_compiled_programs()
    with (
        _standard_error_hidden(is_first_import and not shows_logs),
        without_garbage_collection() if is_first_import else nullcontext(),
    ):
        import keras
        import tensorflow as tf

        from tfscst.support.private_api import name_functions_reproducibly

        if is_first_import:
            name_functions_reproducibly()
        if not shows_logs:
            tf.get_logger().setLevel("ERROR")
    if keras.backend.backend() != "tensorflow":
        raise InputError("tfscst needs Keras's TensorFlow backend. Set KERAS_BACKEND=tensorflow.")


@contextmanager
def explaining_memory() -> Iterator[None]:
    """Turns a failed allocation, on the host or on a GPU, into an error with a remedy."""
    try:
        yield
    except Exception as error:
        if not is_out_of_memory(error):
            raise
        raise TrainingError(
            "Out of memory. Free some, or choose a smaller beam or model."
        ) from None


@contextmanager
def _standard_error_hidden(hidden: bool) -> Iterator[None]:
    """Discards all output to standard error within the block, if `hidden`.

    Some of TensorFlow's C++ libraries write there before they read the log level.
    """
    original = os.dup(_STANDARD_ERROR)
    try:
        if hidden:
            with open(os.devnull, "wb") as nowhere:  # noqa: PTH123
                os.dup2(nowhere.fileno(), _STANDARD_ERROR)
        yield
    finally:
        os.dup2(original, _STANDARD_ERROR)
        os.close(original)
