"""The app in a real pseudo-terminal: odd input, signals and a hang-up."""

import os
import select
import signal
import sys
import termios
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
from made_up_runs import write_run

from tfscst_tui.driver import InputDecoder

# Where its row and column are letters, a report must not press `q` or `D`.
REPORTS = b"\x1b[MCqD" + b"\x1b[MC\x8e*"
START_APP = (
    "import fcntl, termios; fcntl.ioctl(0, termios.TIOCSCTTY);"
    "from tfscst_tui.__main__ import main; main()"
)


def test_old_mouse_reports_and_bytes_that_are_not_text_are_dropped():
    typed = "é".encode() + REPORTS + b"\xff\x1b[A"
    assert InputDecoder().decode(typed) == "é\x1b[A"
    for cut in (1, 5, 7):
        decode = InputDecoder().decode
        assert decode(typed[:cut]) + decode(typed[cut:]) == "é\x1b[A"


def read_until(terminal, sign):
    seen = b""
    while sign not in seen:
        assert select.select([terminal], [], [], 60)[0], seen
        seen += os.read(terminal, 2**16)


@pytest.mark.parametrize("ending", ["SIGTERM", "hang-up"])
def test_the_app_ends_its_commands_and_restores_the_terminal(ending):
    write_run(Path("runs/a"), "done")
    # Python finds this first, so the app's command is one that would never end by itself.
    Path("stand_in").mkdir()
    Path("stand_in/sitecustomize.py").write_text(
        "import sys, time\n"
        "if 'evaluate' in sys.orig_argv:\n"
        "    print('started', file=sys.stderr, flush=True)\n"
        "    time.sleep(120)\n"
    )
    paths = os.pathsep.join([str(Path("stand_in").absolute()), os.environ.get("PYTHONPATH", "")])
    terminal, inside = os.openpty()
    modes = termios.tcgetattr(inside)
    app = psutil.Popen(
        [sys.executable, "-c", START_APP],
        **dict.fromkeys(("stdin", "stdout", "stderr"), inside),
        env=os.environ | {"PYTHONPATH": paths, "TERM": "xterm-256color"},
        start_new_session=True,
    )
    started = [app]
    try:
        for sign, keys in ((b"done", REPORTS + b"e"), (b"Split", b"\x13"), (b"started", b"")):
            read_until(terminal, sign)
            os.write(terminal, keys)
        (command,) = app.children()
        started.append(command)
        if ending == "SIGTERM":
            app.terminate()
            read_until(terminal, b"\x1b[?1049l")  # which leaves the alternate screen
            assert app.wait(60) == 128 + signal.SIGTERM
            assert termios.tcgetattr(inside) == modes
        os.close(terminal)
        assert app.wait(60) >= 0  # and not killed by the signal
        assert not command.is_running()
    finally:
        os.close(inside)
        for process in started:
            with suppress(psutil.NoSuchProcess):
                process.kill()
