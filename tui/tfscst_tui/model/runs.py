"""Finds the runs in a folder, and works out each one's state from its files and its process."""

import math
import os
import time
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal, NamedTuple

from tfscst.runs.folder import RunFolder
from tfscst_tui.model.processes import LAUNCH, LAUNCH_LOG, Absence, find_trainer, is_run
from tfscst_tui.model.reading import WatchedObject, as_number, as_object, last_lines, stamp

SILENCE_SECONDS = 60  # a shared folder can show a file this late
State = Literal["running", "done", "stopped", "failed", "died"]


class StageSummary(NamedTuple):
    """A stage's entry in `results.json`. `scores` are those of its best epoch."""

    name: str
    epochs: float | None
    best_epoch: float | None
    scores: dict[str, float]


@dataclass(frozen=True)
class Run:
    """A snapshot of a run, for display. The state `died` means that it ended with no report."""

    path: Path
    name: str
    state: State
    is_demo: bool = False
    host: str = ""
    stage: str = ""
    """The current stage and its epoch, such as `xe 3/10`."""
    task: str = ""
    """What a running trainer is doing now."""
    share_done: float | None = None
    seconds_left: float | None = None
    cause: str = ""
    """The reason why the run failed or died."""
    stages: tuple[StageSummary, ...] = ()

    @property
    def folder(self) -> RunFolder:
        return RunFolder(self.path)

    @property
    def argument(self) -> str:
        """The run's path as a command's argument, made absolute if it would look like an option."""
        return str(self.path.absolute() if str(self.path).startswith("-") else self.path)

    @property
    def best_cider(self) -> float | None:
        ciders = (stage.scores["CIDEr"] for stage in self.stages if "CIDEr" in stage.scores)
        return max(ciders, default=None)

    def log(self) -> list[str]:
        """Returns the last lines of the run's log.

        The launch's output is added if the log is empty, or does not hold the cause of a failure.
        """
        lines = last_lines(self.folder.log_file)
        if not lines or (self.cause and not any(self.cause in line for line in lines[-50:])):
            lines += last_lines(self.path / LAUNCH_LOG)[-50:]
        return lines


class RunWatcher:
    """Reads one run repeatedly, and remembers its heartbeat to tell whether it is alive."""

    def __init__(self, path: Path, name: str) -> None:
        self._folder, self._name = RunFolder(path), name
        self._status = WatchedObject(self._folder.status_file)
        self._results = WatchedObject(self._folder.results_file)
        self._metadata = WatchedObject(self._folder.metadata_file)
        self._launch = WatchedObject(path / LAUNCH)
        self._heartbeat: object = None
        self._heartbeat_changed = self._first_seen = self._gone_since = math.inf
        self._last: tuple[object, Run] | None = None

    @property
    def created(self) -> int:
        """The time in nanoseconds at which the run began, as of the last `read`, or 0."""
        stamps = filter(None, (self._metadata.stamp, self._launch.stamp))
        return min((modified for modified, _ in stamps), default=0)

    def read(self) -> Run:
        status, launch = self._status.read(), self._launch.read()
        stamps = self._status.stamp, self._launch.stamp
        if self._last and self._last[0] == stamps and self._last[1].state in ("done", "stopped"):
            return self._last[1]
        run = Run(
            self._folder.path,
            self._name,
            "died",
            is_demo=self._metadata.read().get("demo") is True,
            host=str(status.get("host", "")),
            stage=_stage_and_epoch(status),
            share_done=as_number(status.get("share_done")),
            stages=_summaries(self._results.read()),
        )
        # A launch lasts until the new trainer writes its first heartbeat.
        is_launching = launch and launch.get("heartbeat_before") == status.get("heartbeat")
        run = self._while_launching(run, launch) if is_launching else self._from_status(run, status)
        if run.state == "running" and stamp(self._folder.stop_request):
            run = replace(run, task="Asked to stop", seconds_left=None)
        self._last = stamps, run
        return run

    def _while_launching(self, run: Run, launch: dict[str, Any]) -> Run:
        """Fills in the state of a run whose latest trainer has not written a status yet."""
        trainer = find_trainer(self._folder, launch)
        is_recent = time.time() - (self._launch.stamp or (0,))[0] / 1e9 < 5 * SILENCE_SECONDS
        if not isinstance(trainer, Absence) or (trainer is Absence.UNKNOWN and is_recent):
            return replace(run, state="running", task="Starting")
        if launch.get("stopped"):
            return replace(run, state="stopped")
        lines = [line for line in last_lines(run.path / LAUNCH_LOG) if line.strip()]
        if errors := [line for line in lines if "Error: " in line]:
            return replace(run, state="failed", cause=errors[-1].removeprefix("Error: "))
        return replace(run, cause="The trainer ended while it was starting.")

    def _from_status(self, run: Run, status: dict[str, Any]) -> Run:
        """Fills in the state from `status.json`, checking that a running trainer is still alive."""
        match status.get("state"):
            case "done":
                return replace(run, state="done", share_done=1.0)
            case "stopped":
                return replace(run, state="stopped")
            case "failed":
                return replace(run, state="failed", cause=str(status.get("error") or "Unknown."))
            case "running" if self._is_alive(status):
                return _with_progress(replace(run, state="running"), status)
            case "running":
                cause = (
                    "The trainer vanished: it was killed, ran out of memory, or lost its machine."
                )
                return replace(run, cause=cause)
        return replace(run, cause="The run has no readable status.json.")

    def _is_alive(self, status: dict[str, Any]) -> bool:
        """Returns whether a trainer that claims to be running is, by its process or its heartbeat.

        Clocks differ between machines, so a change in the heartbeat counts for more than its time.
        """
        now, heartbeat = time.monotonic(), as_number(status.get("heartbeat")) or 0
        if self._heartbeat is None:
            self._first_seen, self._heartbeat_changed = now, -math.inf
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
        return [run for run, _ in runs]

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


def _stage_and_epoch(status: dict[str, Any]) -> str:
    stage, epoch, epochs = (status.get(key) for key in ("stage", "epoch", "epochs"))
    return f"{stage} {epoch}{f'/{epochs}' if epochs else ''}" if stage else ""


def _with_progress(run: Run, status: dict[str, Any]) -> Run:
    """Adds the current task and the time left. Work before any stage is shown as `features`."""
    progress = as_object(status.get("progress"))
    done, total = as_number(progress.get("done")), as_number(progress.get("total"))
    if done is None or not total:
        return replace(run, task="Preparing", seconds_left=as_number(status.get("seconds_left")))
    run = replace(run, task=f"{progress.get('task')}: {done:,}/{total:,}")
    if run.stage:
        return replace(run, seconds_left=as_number(status.get("seconds_left")))
    seconds_left = as_number(progress.get("seconds_left"))
    return replace(run, stage="features", share_done=done / total, seconds_left=seconds_left)


def _summaries(results: dict[str, Any]) -> tuple[StageSummary, ...]:
    summaries = []
    for name, stored in as_object(results.get("stages")).items():
        result = as_object(stored)
        scores = as_object(result.get("best_scores")).items()
        finite = {key: score for key, score in scores if as_number(score) is not None}
        epochs, best_epoch = as_number(result.get("epochs")), as_number(result.get("best_epoch"))
        summaries.append(StageSummary(name, epochs, best_epoch, finite))
    return tuple(summaries)
