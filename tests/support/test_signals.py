import os
import signal
import sys
from pathlib import Path

import pytest

from tfscst.support.signals import interruptible, interrupts_deferred
from tfscst.support.terminal import log, progress


def test_a_hang_up_waits_for_the_step_and_a_second_one_spares_the_checkpoint():
    before, done = signal.getsignal(signal.SIGHUP), []
    with interruptible():
        with pytest.raises(KeyboardInterrupt), interrupts_deferred() as stop:
            signal.raise_signal(signal.SIGHUP)
            done.append(stop.is_set())
        signal.raise_signal(signal.SIGHUP)
    assert done == [True]
    assert signal.getsignal(signal.SIGHUP) == before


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
