import os
import signal
import sys
from pathlib import Path

import pytest

from tfscst.support.signals import interruptible, interrupts_deferred, is_stop_requested
from tfscst.support.terminal import log, progress


def test_a_hang_up_waits_for_the_step_and_a_second_one_spares_the_checkpoint():
    before, done = signal.getsignal(signal.SIGHUP), []
    with interruptible():
        with pytest.raises(KeyboardInterrupt), interrupts_deferred():
            signal.raise_signal(signal.SIGHUP)
            done.append(is_stop_requested())
        signal.raise_signal(signal.SIGHUP)
    assert done == [True]
    assert signal.getsignal(signal.SIGHUP) == before


class SignalsWhenCollected:
    def __del__(self):
        signal.raise_signal(signal.SIGTERM)


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
def test_a_signal_that_lands_in_a_finalizer_still_stops_the_task():
    with interruptible(), progress("Extracting", 2) as bar:
        SignalsWhenCollected()
        with pytest.raises(KeyboardInterrupt):
            bar.advance()
        SignalsWhenCollected()
        with pytest.raises(KeyboardInterrupt), interrupts_deferred():
            bar.advance()
        SignalsWhenCollected()
    assert not is_stop_requested()


def test_a_signal_in_an_inner_block_lets_the_outer_block_finish():
    saved = []
    with pytest.raises(KeyboardInterrupt), interrupts_deferred():
        with interrupts_deferred():
            signal.raise_signal(signal.SIGTERM)
        saved.append("checkpoint")
    assert saved == ["checkpoint"]
    assert not is_stop_requested()


def test_under_nohup_a_hang_up_is_ignored():
    before = signal.signal(signal.SIGHUP, signal.SIG_IGN)
    try:
        with interruptible():
            assert signal.getsignal(signal.SIGHUP) == signal.SIG_IGN
    finally:
        signal.signal(signal.SIGHUP, before)


def test_messages_to_a_terminal_that_is_gone_stop_nothing(monkeypatch, messages):
    window, terminal = os.openpty()
    with os.fdopen(terminal, "w") as stream:
        monkeypatch.setattr(sys, "stderr", stream)
        with progress("Training", 2) as bar:
            os.close(window)
            bar.advance()
        log.info("Stopped.")
        with pytest.raises(OSError):
            os.write(terminal, b"lost")
        with Path(os.devnull).open("w") as nowhere:  # so that closing can flush
            os.dup2(nowhere.fileno(), terminal)
    assert messages == ["Stopped."]
