"""Every run in a folder, and the state that each is really in."""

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
    name: str
    epochs: float | None
    best_epoch: float | None
    scores: dict[str, float]


@dataclass(frozen=True)
class Run:
    path: Path
    name: str
    state: State
    is_demo: bool = False
    host: str = ""
    stage: str = ""
    """With its epoch."""
    task: str = ""
    """What a running trainer is doing now."""
    share_done: float | None = None
    seconds_left: float | None = None
    cause: str = ""
    stages: tuple[StageSummary, ...] = ()

    @property
    def folder(self) -> RunFolder:
        return RunFolder(self.path)

    @property
    def argument(self) -> str:
        """The path, in a form that no command takes for an option."""
        return str(self.path.absolute() if str(self.path).startswith("-") else self.path)

    @property
    def best_cider(self) -> float | None:
        return max((it.scores["CIDEr"] for it in self.stages if "CIDEr" in it.scores), default=None)

    def log(self) -> list[str]:
        """The trainer's own log, and what a launch that failed before writing to it printed."""
        lines = last_lines(self.folder.log_file)
        if not lines or (self.cause and not any(self.cause in it for it in lines[-50:])):
            lines += last_lines(self.path / LAUNCH_LOG)[-50:]
        return lines


class RunWatcher:
    def __init__(self, path: Path, name: str) -> None:
        self._folder, self._name = RunFolder(path), name
        self._status = WatchedObject(self._folder.status_file)
        self._results = WatchedObject(self._folder.results_file)
        self._about = WatchedObject(self._folder.metadata_file)
        self._launch = WatchedObject(path / LAUNCH)
        self._beat: object = None
        self._beat_changed = self._first_seen = self._gone_since = math.inf
        self._last: tuple[object, Run] | None = None

    @property
    def created(self) -> int:
        return min((it.stamp[0] for it in (self._about, self._launch) if it.stamp), default=0)

    def read(self) -> Run:
        status, launch = self._status.read(), self._launch.read()
        stamps = self._status.stamp, self._launch.stamp
        if self._last and self._last[0] == stamps and self._last[1].state in ("done", "stopped"):
            return self._last[1]
        run = Run(
            self._folder.path,
            self._name,
            "died",
            is_demo=self._about.read().get("demo") is True,
            host=str(status.get("host", "")),
            stage=_stage_and_epoch(status),
            share_done=as_number(status.get("share_done")),
            stages=_summaries(self._results.read()),
        )
        is_launching = launch and launch.get("heartbeat_before") == status.get("heartbeat")
        run = self._launching(run, launch) if is_launching else self._reported(run, status)
        if run.state == "running" and stamp(self._folder.stop_request):
            run = replace(run, task="Asked to stop", seconds_left=None)
        self._last = stamps, run
        return run

    def _launching(self, run: Run, launch: dict[str, Any]) -> Run:
        trainer = find_trainer(self._folder, launch)
        is_recent = time.time() - (self._launch.stamp or (0,))[0] / 1e9 < 5 * SILENCE_SECONDS
        if not isinstance(trainer, Absence) or (trainer is Absence.UNKNOWN and is_recent):
            return replace(run, state="running", task="Starting")
        if launch.get("stopped"):
            return replace(run, state="stopped")
        lines = [it for it in last_lines(run.path / LAUNCH_LOG) if it.strip()]
        if errors := [it for it in lines if "Error: " in it]:
            return replace(run, state="failed", cause=errors[-1].removeprefix("Error: "))
        return replace(run, cause="The trainer ended while it was starting.")

    def _reported(self, run: Run, status: dict[str, Any]) -> Run:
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
        """Clocks differ between machines, so a heartbeat that changes is the best sign of life."""
        now, beat = time.monotonic(), as_number(status.get("heartbeat")) or 0
        if self._beat is None:
            self._first_seen, self._beat_changed = now, -math.inf
        elif beat != self._beat:
            self._beat_changed = now
        self._beat = beat
        is_beating = now - self._beat_changed < SILENCE_SECONDS
        trainer = find_trainer(self._folder, status)
        self._gone_since = min(self._gone_since, now) if trainer is Absence.GONE else math.inf
        if trainer is Absence.GONE:  # unless it runs in a container that has this host's name
            return is_beating and self._beat_changed > self._gone_since
        if trainer is Absence.UNKNOWN:
            silence = max(time.time() - beat, now - self._first_seen)
            return is_beating or silence < SILENCE_SECONDS
        return True


class RunsFolder:
    """Runs lie in `root`, or in folders of runs in it."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self._watchers: dict[Path, RunWatcher] = {}

    def read(self) -> list[Run]:
        """Returns the newest first."""
        paths = [self.root] if is_run(self.root) else self._find(self.root, depth=2)
        self._watchers = {it: self._watchers.get(it) or self._watch(it) for it in paths}
        runs = [(watcher.read(), watcher.created) for watcher in self._watchers.values()]
        return [run for run, _ in sorted(runs, key=lambda it: (-it[1], it[0].name))]

    def _watch(self, path: Path) -> RunWatcher:
        name = path.absolute().name if path == self.root else path.relative_to(self.root).as_posix()
        return RunWatcher(path, name)

    def _find(self, folder: Path, depth: int) -> list[Path]:
        found: list[Path] = []
        with suppress(OSError), os.scandir(folder) as entries:
            for path in (Path(it) for it in entries if it.is_dir() and it.name[0] != "."):
                if path in self._watchers or is_run(path):
                    found.append(path)
                elif depth > 1:
                    found += self._find(path, depth - 1)
        return found


def _stage_and_epoch(status: dict[str, Any]) -> str:
    stage, epoch, epochs = (status.get(key) for key in ("stage", "epoch", "epochs"))
    return f"{stage} {epoch}{f'/{epochs}' if epochs else ''}" if stage else ""


def _with_progress(run: Run, status: dict[str, Any]) -> Run:
    progress = as_object(status.get("progress"))
    done, total = as_number(progress.get("done")), as_number(progress.get("total"))
    if done is None or not total:
        return replace(run, task="Preparing", seconds_left=as_number(status.get("seconds_left")))
    run = replace(run, task=f"{progress.get('task')}: {done:,}/{total:,}")
    if run.stage:
        return replace(run, seconds_left=as_number(status.get("seconds_left")))
    left = as_number(progress.get("seconds_left"))
    return replace(run, stage="features", share_done=done / total, seconds_left=left)


def _summaries(results: dict[str, Any]) -> tuple[StageSummary, ...]:
    summaries = []
    for name, stored in as_object(results.get("stages")).items():
        result = as_object(stored)
        scores = as_object(result.get("best_scores")).items()
        finite = {key: it for key, it in scores if as_number(it) is not None}
        epochs = (as_number(result.get(key)) for key in ("epochs", "best_epoch"))
        summaries.append(StageSummary(name, next(epochs), next(epochs), finite))
    return tuple(summaries)
