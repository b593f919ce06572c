"""Textual's driver for the terminal, made to survive odd input and a terminal that has gone."""

import codecs
import re
import signal
from functools import partial
from typing import Any

from textual.drivers import linux_driver

from tfscst.support.terminal import HangUpSafeStream

# A terminal that has lost the app's settings, as when tmux or SSH reconnects, may report the mouse
# as X10 did. The button, column and row are then raw bytes, which Textual would take for keys.
_X10_REPORT = re.compile(rb"\x1b\[M.{3}", re.DOTALL)
_UNFINISHED_X10_REPORT = re.compile(rb"\x1b\[M.{0,2}\Z", re.DOTALL)


class InputDecoder(codecs.IncrementalDecoder):
    """Decodes UTF-8, and drops X10 mouse reports and bytes that are not UTF-8."""

    def __init__(self) -> None:
        super().__init__()
        self._utf8 = codecs.getincrementaldecoder("utf-8")("ignore")
        self._unfinished = b""

    def decode(self, input: Any, final: bool = False) -> str:
        data = _X10_REPORT.sub(b"", self._unfinished + input)
        unfinished = _UNFINISHED_X10_REPORT.search(data)
        self._unfinished = unfinished[0] if unfinished else b""
        return self._utf8.decode(data.removesuffix(self._unfinished), final)


class TerminalDriver(linux_driver.LinuxDriver):
    """Quits on a stop signal as on `q`, which restores the terminal and ends the app's commands."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        # An error would end Textual's writing thread, and quitting would then wait for it for ever.
        terminal = self._file
        self._file = HangUpSafeStream(lambda: terminal)  # type: ignore[assignment, arg-type, return-value]
        for number in (signal.SIGTERM, signal.SIGHUP, signal.SIGINT):
            self._loop.add_signal_handler(number, partial(self._app.exit, return_code=128 + number))

    def run_input_thread(self) -> None:
        # Textual makes a strict decoder inside this method, and has no hook for another.
        linux_driver.getincrementaldecoder = lambda _: InputDecoder  # type: ignore[assignment]
        super().run_input_thread()
