"""Keeps Python's cycle collector away from large, lasting structures."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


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
