"""Tells glibc's malloc when to keep freed memory. Without glibc, these functions do nothing."""

import ctypes
import platform

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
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
