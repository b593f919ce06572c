"""Context managers that set what Ctrl-C and SIGTERM do. They act only in the main thread."""

import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager


@contextmanager
def interruptible() -> Iterator[None]:
    """Makes Ctrl-C and SIGTERM raise `KeyboardInterrupt`, and a hang-up act as SIGTERM."""
    # Windows has no SIGHUP, and `nohup` asks for it to be ignored.
    heeds_hang_up = hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN
    with (
        _handled_by(signal.default_int_handler),
        _handled_by(_terminate_once, [signal.SIGHUP] if heeds_hang_up else []),
    ):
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


def _terminate_once(number: int, frame: object) -> None:
    signal.signal(number, signal.SIG_IGN)  # the shell and then the kernel each send a hang-up
    signal.raise_signal(signal.SIGTERM)


@contextmanager
def _handled_by(
    handler: Callable[..., object] | signal.Handlers,
    signals: Sequence[signal.Signals] = (signal.SIGINT, signal.SIGTERM),
) -> Iterator[None]:
    in_main_thread = threading.current_thread() is threading.main_thread()
    previous = {number: signal.signal(number, handler) for number in signals if in_main_thread}
    try:
        yield
    finally:
        for number, earlier in previous.items():
            signal.signal(number, earlier)
