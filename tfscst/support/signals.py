"""Context managers that choose what Ctrl-C and SIGTERM do. They act only in the main thread."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def interruptible() -> Iterator[None]:
    """Makes both Ctrl-C and SIGTERM raise `KeyboardInterrupt` within the block."""
    with _handled_by(signal.default_int_handler):
        yield


@contextmanager
def signals_fatal() -> Iterator[None]:
    """Makes Ctrl-C and SIGTERM end the process at once, even if it is waiting in native code."""
    with _handled_by(signal.SIG_DFL):
        yield


@contextmanager
def interrupts_deferred() -> Iterator[threading.Event]:
    """Delays Ctrl-C and SIGTERM until the block ends, and then raises `KeyboardInterrupt`.

    Yields an event that either signal sets, so that the block can finish early.
    """
    requested = threading.Event()
    with _handled_by(lambda *_: requested.set()):
        yield requested
    if requested.is_set():
        raise KeyboardInterrupt


@contextmanager
def _handled_by(handler: Callable[..., object] | signal.Handlers) -> Iterator[None]:
    in_main_thread = threading.current_thread() is threading.main_thread()
    signals = (signal.SIGINT, signal.SIGTERM) if in_main_thread else ()
    previous = {number: signal.signal(number, handler) for number in signals}
    try:
        yield
    finally:
        for number, earlier in previous.items():
            signal.signal(number, earlier)
