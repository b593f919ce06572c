"""Times the real `tfscst-tui` in a pseudo-terminal of 200×50, on made-up runs."""

import fcntl
import json
import os
import pty
import select
import struct
import subprocess
import sys
import tempfile
import termios
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import median

import psutil

sys.path.append(str(Path(__file__).parents[1] / "tests/helpers"))

from made_up_runs import training_record, write_run

from tfscst_tui.model.tail import MetricsTail

RUNS = 200
LINES = 1_000_000
STARTS = 5
IDLE_SECONDS = 20


class Terminal:
    def __init__(self, process: subprocess.Popen[bytes], line: int) -> None:
        self.process = process
        self._line = line

    def seconds_until(self, text: str, keys: str = "") -> float:
        started = time.perf_counter()
        seen = b""
        os.write(self._line, keys.encode())
        while text.encode() not in seen:
            if not select.select([self._line], [], [], 60)[0]:
                sys.exit(f"'{text}' never appeared.")
            seen += os.read(self._line, 2**16)
        return time.perf_counter() - started

    def share_of_a_core(self) -> float:
        self._drain(3)
        before = sum(psutil.Process(self.process.pid).cpu_times()[:2])
        self._drain(IDLE_SECONDS)
        return (sum(psutil.Process(self.process.pid).cpu_times()[:2]) - before) / IDLE_SECONDS

    def _drain(self, seconds: float) -> None:
        end = time.monotonic() + seconds
        while (left := end - time.monotonic()) > 0:
            if select.select([self._line], [], [], left)[0]:
                os.read(self._line, 2**16)


@contextmanager
def started(runs: Path) -> Iterator[Terminal]:
    """This terminal never answers the question about graphics, which is the slowest case."""
    ours, theirs = pty.openpty()
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", 50, 200, 0, 0))
    command = [sys.executable, "-m", "tfscst_tui", runs]
    with subprocess.Popen(command, stdin=theirs, stdout=theirs, stderr=theirs) as process:
        try:
            yield Terminal(process, ours)
        finally:
            process.kill()
            os.close(ours)
            os.close(theirs)


def main() -> None:
    with tempfile.TemporaryDirectory() as temporary:
        runs = Path(temporary)
        for index in range(RUNS):
            write_run(runs / f"run-{index:03}", ("done", "stopped", "failed")[index % 3], age=index)
        metrics = runs / "run-000/metrics.jsonl"
        with metrics.open("w") as file:
            file.writelines(json.dumps(training_record("xe", step)) + "\n" for step in range(LINES))

        paints = []
        for _ in range(STARTS):
            with started(runs) as terminal:
                paints.append(terminal.seconds_until("run-010"))
        print(f"First paint with {RUNS} runs: {median(paints):.2f} s")
        with started(runs) as terminal:
            terminal.seconds_until("run-010")
            print(f"Idle in the list: {terminal.share_of_a_core():.1%} of a core")
            opened = time.perf_counter()
            terminal.seconds_until("Reading", "\r")
            key = terminal.seconds_until("The epoch ended", "3")
            terminal.seconds_until("epochs of", "1")
            print(f"{LINES:,} lines: charts in {time.perf_counter() - opened:.1f} s")
            print(f"A change of tab meanwhile: {1000 * key:.0f} ms")
            print(f"Idle in that run: {terminal.share_of_a_core():.1%} of a core")

        tail = MetricsTail(metrics)
        while tail.advance():
            pass
        with metrics.open("a") as file:
            added, before = (
                file.write(json.dumps(training_record("xe", LINES)) + "\n"),
                tail.bytes_read,
            )
        tail.advance()
        print(f"After {added} more bytes, it reads {tail.bytes_read - before}")


if __name__ == "__main__":
    main()
