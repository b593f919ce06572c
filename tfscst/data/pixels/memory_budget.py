"""Lets threads share a fixed amount of memory."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from tfscst.support.allocator import release_freed_memory


class MemoryBudget:
    """Makes each task wait until the others leave it room. One that needs more runs alone."""

    def __init__(self, total_bytes: int) -> None:
        self._total = self._free = total_bytes
        self._changed = threading.Condition()

    @contextmanager
    def reserve(self, needed_bytes: int) -> Iterator[None]:
        """Holds `needed_bytes` during the block. Reserving again inside the block may deadlock."""
        share = min(needed_bytes, self._total)
        with self._changed:
            self._changed.wait_for(lambda: self._free >= share)
            self._free -= share
        try:
            yield
        finally:
            if 4 * share > self._total:
                release_freed_memory()
            with self._changed:
                self._free += share
                self._changed.notify_all()
