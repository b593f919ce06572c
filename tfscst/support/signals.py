"""Context managers that set what Ctrl-C and SIGTERM do. They act only in the main thread."""

import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager


class _Stop(threading.local):
    is_requested = False
    is_deferred = False


_stop = _Stop()


@contextmanager
def interruptible() -> Iterator[None]:
    """Makes Ctrl-C and SIGTERM raise `KeyboardInterrupt`, and a hang-up act as SIGTERM.

    Python drops an exception that is raised inside a finalizer, and TensorFlow runs many. So the
    request is also remembered, for `raise_if_stop_requested` to act on.
    """
    # Windows has no SIGHUP, and `nohup` asks for it to be ignored.
    heeds_hang_up = hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN
    try:
        with (
            _handled_by(_request_stop),
            _handled_by(_terminate_once, [signal.SIGHUP] if heeds_hang_up else []),
        ):
            yield
    finally:
        _stop.is_requested = False


@contextmanager
def signals_fatal() -> Iterator[None]:
    """Makes Ctrl-C and SIGTERM end the process at once, even if it is waiting in native code."""
    with _handled_by(signal.SIG_DFL):
        yield


@contextmanager
def interrupts_deferred() -> Iterator[None]:
    """Delays Ctrl-C and SIGTERM until the block ends, and then raises `KeyboardInterrupt`.

    Of nested blocks, only the outermost raises. A long one can check `is_stop_requested`, and
    finish early.
    """
    if _stop.is_deferred:
        yield
        return
    try:
        _stop.is_deferred = True
        with _handled_by(_request_stop):
            yield
    except BaseException:
        _stop.is_requested = False
        raise
    finally:
        _stop.is_deferred = False
    raise_if_stop_requested()


def is_stop_requested() -> bool:
    return _stop.is_requested


def raise_if_stop_requested() -> None:
    """Raises `KeyboardInterrupt` if a stop signal has come, unless interrupts are deferred."""
    if _stop.is_requested and not _stop.is_deferred:
        _stop.is_requested = False
        raise KeyboardInterrupt


def _request_stop(number: int, frame: object) -> None:
    _stop.is_requested = True
    if not _stop.is_deferred:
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
