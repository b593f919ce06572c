"""Tunes how the process manages memory: glibc's malloc, if it has that, and Python's collector."""

import ctypes
import gc
import platform
from collections.abc import Iterator
from contextlib import contextmanager

_M_TRIM_THRESHOLD = -1
_M_MMAP_THRESHOLD = -3
_LARGEST_REUSED = 32 * 2**20  # the most that glibc would reach by itself
_LIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None


def reuse_large_buffers() -> None:
    """Raises malloc's thresholds, so that it does not ask the kernel for every large buffer.

    On Python 3.11, each tf.distribute input iterator lowers malloc's mmap threshold to 128 KiB. The
    scratch buffers of a CPU step are then mapped, faulted in and unmapped for every product.
    """
    if _LIBC:
        _LIBC.mallopt(_M_MMAP_THRESHOLD, _LARGEST_REUSED)
        _LIBC.mallopt(_M_TRIM_THRESHOLD, 2 * _LARGEST_REUSED)


def release_freed_memory() -> None:
    """Gives freed memory back to the kernel. malloc would keep it for the thread that used it."""
    if _LIBC:
        _LIBC.malloc_trim(0)


@contextmanager
def without_garbage_collection() -> Iterator[None]:
    """Pauses the cycle collector while the block creates many long-lived objects.

    Looking for cycles among millions of new objects would take a third of the time.
    """
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            # This pair moves every object to the oldest generation, without scanning it.
            gc.freeze()
            gc.unfreeze()
            gc.enable()
