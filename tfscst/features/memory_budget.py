"""Lets threads share a fixed amount of memory."""

import ctypes
import platform
import threading
from collections.abc import Iterator
from contextlib import contextmanager

_LIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None


class MemoryBudget:
    """Makes each task wait until the others leave it room. One that needs more runs alone."""

    def __init__(self, total_bytes: int) -> None:
        self._total = self._free = total_bytes
        self._changed = threading.Condition()

    @contextmanager
    def reserve(self, needed_bytes: int) -> Iterator[None]:
        """Holds so many bytes during the block, within which no more may be reserved."""
        share = min(needed_bytes, self._total)
        with self._changed:
            self._changed.wait_for(lambda: self._free >= share)
            self._free -= share
        try:
            yield
        finally:
            if _LIBC and 4 * share > self._total:
                _LIBC.malloc_trim(0)  # glibc would keep what was freed, for that thread alone
            with self._changed:
                self._free += share
                self._changed.notify_all()
