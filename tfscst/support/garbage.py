"""Keeps Python's cycle collector away from large, lasting structures."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def without_garbage_collection() -> Iterator[None]:
    """Looking for cycles among millions of new objects would take a third of the time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            # Together these make every object old, without visiting it.
            gc.freeze()
            gc.unfreeze()
            gc.enable()
