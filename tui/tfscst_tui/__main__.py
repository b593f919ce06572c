"""The `tfscst-tui` command."""

import argparse
import gc
import sys
import termios
from pathlib import Path

_MOUSE_OFF = "\x1b[?1000l\x1b[?1003l"


def main() -> None:
    parser = argparse.ArgumentParser(
        "tfscst-tui", description="Launch tfscst runs, watch them, and read their captions."
    )
    parser.add_argument("runs_dir", nargs="?", type=Path, default="runs", help="default: runs")
    folder = parser.parse_args().runs_dir
    if folder.exists() and not folder.is_dir():
        parser.error(f"{folder} is a file. Give the folder that holds your runs.")
    if not (sys.stdin.isatty() and sys.stdout.isatty()):
        parser.error("this needs a terminal. Over SSH, use ssh -t.")
    if not all(termios.tcgetwinsize(sys.stdout)):  # as in some containers
        termios.tcsetwinsize(sys.stdout, (24, 80))
    # A killed app leaves the mouse reporting, which would garble the first queries' answers.
    print(_MOUSE_OFF, end="", flush=True)
    termios.tcflush(sys.stdin, termios.TCIFLUSH)
    gc.disable()  # the imports make many objects and no garbage, so collecting only delays them
    from tfscst_tui.app import TfscstApp

    app = TfscstApp(folder)
    gc.freeze()
    gc.enable()
    app.run()
    sys.exit(app.return_code)


if __name__ == "__main__":
    main()
