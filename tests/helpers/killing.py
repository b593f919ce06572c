"""Runs a `tfscst` command again and again, and sends it SIGKILL at one given moment each time.

A moment is a phase and a count of events in it. An event is a unit of progress, or the opening,
renaming or removing of a file under the working folder. Forking spares importing TensorFlow anew.
"""

import json
import os
import signal
import sys
import threading
from pathlib import Path

from tfscst.cli.app import main
from tfscst.support.backend import load_tensorflow
from tfscst.support.terminal import EpochStarted, Events, TaskAdvanced

load_tensorflow()
from tfscst.features import extraction  # noqa: E402

FILE_EVENTS = ("open", "os.rename", "os.remove", "os.rmdir", "os.mkdir")


def die_at(wanted_phase, count):
    phase, here, emit = "start", str(Path.cwd()), Events.emit

    def happen(event):
        nonlocal count
        if phase == wanted_phase and threading.current_thread() is threading.main_thread():
            count -= 1
            if not count:
                os.write(1, f"killed in {phase} at {event}\n".encode())
                os.kill(os.getpid(), signal.SIGKILL)

    def audit(event, arguments):
        if event in FILE_EVENTS and str(arguments[0]).startswith(here):
            happen(f"{event} {arguments[0]}")

    def note_event(events, event):
        nonlocal phase
        if isinstance(event, EpochStarted):
            phase = event.stage
        if isinstance(event, TaskAdvanced):
            phase = "extraction" if event.task == "Features" else phase
            happen(event.task)
        emit(events, event)

    Events.emit = note_event
    extraction._PHOTOS_PER_SHARD = 2
    sys.addaudithook(audit)
    main()


moments = json.loads(sys.argv.pop(1))
for moment in [*moments, ("never", 1)]:
    if not os.fork():
        die_at(*moment)
    print("status", os.waitstatus_to_exitcode(os.wait()[1]), flush=True)
