"""Finds the runs in a folder, and works out each one's state from its files and its process."""

import math
import os
import time
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from string import ascii_uppercase

from tfscst.runs.folder import RunFolder
from tfscst.runs.status import RunStatus, read_status
from tfscst_tui.model.processes import (
    LAUNCH,
    LAUNCH_LOG,
    Absence,
    Launch,
    find_process,
    find_trainer,
    is_run,
    read_launch,
)
from tfscst_tui.model.reading import Stamp, WatchedFile, last_lines, stamp
from tfscst_tui.model.run import Run

SILENCE_SECONDS = 60  # a shared folder can show a file this late


class RunWatcher:
    """Reads one run repeatedly, and remembers its heartbeat to tell whether it is alive."""

    def __init__(self, path: Path, name: str) -> None:
        folder = RunFolder(path)
        self._folder = folder
        self._name = name
        self._status = WatchedFile(folder.status_file, partial(read_status, folder))
        self._launch = WatchedFile(path / LAUNCH, partial(read_launch, folder))
        self._results = WatchedFile(folder.results_file, folder.results)
        self._metadata = WatchedFile(folder.metadata_file, folder.metadata)
        self._config = WatchedFile(folder.config_file, folder.config)
        self._test_scores = WatchedFile(folder.test_file, folder.test_scores)
        self._heartbeat: float | None = None
        # These three are times on the monotonic clock.
        self._heartbeat_changed = math.inf
        self._first_seen = math.inf
        self._gone_since = math.inf
        self._ended: Run | None = None

    @property
    def created(self) -> int:
        """The time in nanoseconds at which the run began, as of the last `read`, or 0."""
        stamps = filter(None, (self._metadata.stamp, self._launch.stamp))
        return min((modified for modified, _ in stamps), default=0)

    @property
    def _stamps(self) -> list[Stamp]:
        """Those of the files that may change after a run has ended."""
        return [file.stamp for file in (self._status, self._launch, self._test_scores)]

    def read(self) -> Run:
        stamps_before = self._stamps
        status = self._status.read()
        launch = self._launch.read()
        test_scores = self._test_scores.read() or {}
        folder = self._folder
        if self._ended and stamps_before == self._stamps:
            return self._ended
        logs = [folder.log_file, folder.path / LAUNCH_LOG, folder.metrics_file]
        run = Run(
            path=folder.path,
            name=self._name,
            state="died",  # unless the launch or the status says otherwise
            config=self._config,
            metadata=self._metadata.read(),
            status=status,
            results=self._results.read() or {},
            stamps=tuple(map(stamp, logs)),
            test_scores=test_scores,
            share_done=status.share_done if status else None,
        )
        # A launch lasts until the new trainer writes its first heartbeat.
        if launch and launch.heartbeat_before == (status.heartbeat if status else None):
            run = self._from_launch(run, launch)
        elif status:
            run = self._from_status(run, status)
        else:
            run = replace(run, cause="The run has no readable status.json.")
        if run.state == "running" and stamp(folder.stop_request):
            run = replace(run, task="Asked to stop", seconds_left=None)
        self._ended = run if run.state in ("done", "stopped", "failed") else None
        return run

    def _from_launch(self, run: Run, launch: Launch) -> Run:
        """Fills in the state of a run whose latest trainer has not written a status yet."""
        if launch.queue_log:
            if launch.stopped:
                return replace(run, state="stopped")
            if find_process(launch, [Path(launch.queue_log)]) is Absence.GONE:
                return replace(run, cause="Its queue ended before its turn. Resume it.")
            return replace(
                run, state="queued", task="Waiting for the runs before it", share_done=None
            )
        trainer = find_trainer(self._folder, launch)
        launched_ns, _ = self._launch.stamp or (0, 0)
        is_recent = time.time() - launched_ns / 1e9 < 5 * SILENCE_SECONDS
        printed = last_lines(run.path / LAUNCH_LOG)
        if not isinstance(trainer, Absence) or (trainer is Absence.UNKNOWN and is_recent):
            # The trial of `auto` may take many minutes, and tells of its progress only there.
            task = f"Starting: {printed[-1]}" if printed else "Starting"
            return replace(run, state="running", task=task, share_done=None)
        if launch.stopped:
            return replace(run, state="stopped")
        errors = [line for line in printed if "Error: " in line]
        if errors:
            return replace(run, state="failed", cause=errors[-1].removeprefix("Error: "))
        return replace(run, cause="The trainer ended while it was starting.")

    def _from_status(self, run: Run, status: RunStatus) -> Run:
        """Fills in the state from `status.json`, checking that a running trainer is still alive."""
        match status.state:
            case "done":
                return replace(run, state="done", share_done=1.0)
            case "stopped":
                return replace(run, state="stopped")
            case "failed":
                return replace(run, state="failed", cause=status.error or "Unknown.")
        if self._is_alive(status):
            return _with_progress(replace(run, state="running"), status)
        cause = "The trainer vanished: it was killed, ran out of memory, or lost its machine."
        return replace(run, cause=cause)

    def _is_alive(self, status: RunStatus) -> bool:
        """Returns whether a trainer that claims to be running is, by its process or its heartbeat.

        Clocks differ between machines, so a change in the heartbeat counts for more than its time.
        """
        now = time.monotonic()
        heartbeat = status.heartbeat
        if self._heartbeat is None:
            self._first_seen = now
            self._heartbeat_changed = -math.inf
        elif heartbeat != self._heartbeat:
            self._heartbeat_changed = now
        self._heartbeat = heartbeat
        is_beating = now - self._heartbeat_changed < SILENCE_SECONDS
        trainer = find_trainer(self._folder, status)
        self._gone_since = min(self._gone_since, now) if trainer is Absence.GONE else math.inf
        if trainer is Absence.GONE:  # unless it runs in a container that has this host's name
            return is_beating and self._heartbeat_changed > self._gone_since
        if trainer is Absence.UNKNOWN:
            silence = max(time.time() - heartbeat, now - self._first_seen)
            return is_beating or silence < SILENCE_SECONDS
        return True


class RunsFolder:
    """Finds the runs at `root`: the folder itself, or the runs one or two levels below it."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self._watchers: dict[Path, RunWatcher] = {}

    def read(self) -> list[Run]:
        """Returns the current state of every run, the newest first."""
        paths = [self.root] if is_run(self.root) else self._find(self.root, depth=2)
        self._watchers = {path: self._watchers.get(path) or self._watch(path) for path in paths}
        runs = [(watcher.read(), watcher.created) for watcher in self._watchers.values()]
        runs.sort(key=lambda pair: (-pair[1], pair[0].name))
        return _with_validation_sets([run for run, _ in runs])

    def _watch(self, path: Path) -> RunWatcher:
        name = path.absolute().name if path == self.root else path.relative_to(self.root).as_posix()
        return RunWatcher(path, name)

    def _find(self, folder: Path, depth: int) -> list[Path]:
        run_paths: list[Path] = []
        with suppress(OSError), os.scandir(folder) as entries:
            subfolders = (entry for entry in entries if entry.is_dir() and entry.name[0] != ".")
            for path in map(Path, subfolders):
                if path in self._watchers or is_run(path):
                    run_paths.append(path)
                elif depth > 1:
                    run_paths += self._find(path, depth - 1)
        return run_paths


def _with_progress(run: Run, status: RunStatus) -> Run:
    """Adds the current task and the time left. Before any stage, they are the task's own."""
    progress = status.progress
    if not (progress and progress.total) or (not status.stage and progress.done >= progress.total):
        return replace(run, task="Preparing", seconds_left=status.seconds_left)
    run = replace(run, task=f"{progress.task}: {progress.done:,}/{progress.total:,}")
    if status.stage:
        return replace(run, seconds_left=status.seconds_left)
    share = progress.done / progress.total
    return replace(run, share_done=share, seconds_left=progress.seconds_left)


def _with_validation_sets(runs: list[Run]) -> list[Run]:
    """Letters the runs' validation sets, if they have several. The oldest run's is A."""
    digests = [run.metadata.dataset.get("val") if run.metadata else None for run in runs]
    letters = {}
    for index, digest in enumerate(dict.fromkeys(filter(None, reversed(digests)))):
        rounds, letter = divmod(index, len(ascii_uppercase))
        letters[digest] = f"{ascii_uppercase[letter]}{rounds or ''}"
    if len(letters) < 2:
        return runs
    return [
        replace(run, validation_set=letters[digest]) if digest else run
        for run, digest in zip(runs, digests, strict=True)
    ]
