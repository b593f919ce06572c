"""Makes Ctrl-C and SIGTERM one thing, a `KeyboardInterrupt`, and lets work put it off."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def interruptible() -> Iterator[None]:
    with _handled_by(signal.default_int_handler):
        yield


@contextmanager
def signals_fatal() -> Iterator[None]:
    with _handled_by(signal.SIG_DFL):
        yield


@contextmanager
def interrupts_deferred() -> Iterator[threading.Event]:
    """Yields an event that a signal sets. The interrupt is raised when the block ends."""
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
