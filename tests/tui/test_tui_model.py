"""What the TUI concludes from run folders and processes, and whom it signals."""

import itertools
import json
import os
import shutil
import socket
import subprocess
import sys
import time

import psutil
import pytest
from filelock import FileLock
from made_up_runs import training_record, write_run, write_status
from small_data import read

from tfscst.config.loading import dump_config, load_config
from tfscst.runs import status
from tfscst.runs.folder import RunFolder
from tfscst.support.errors import InputError
from tfscst.support.signals import interruptible
from tfscst.support.terminal import EpochStarted, Events, StepFinished, TaskAdvanced
from tfscst_tui.model import processes, watching
from tfscst_tui.model.axis import Axis
from tfscst_tui.model.deleting import delete_run
from tfscst_tui.model.gallery import read_gallery
from tfscst_tui.model.processes import Launch, resumption, start_trainer, stop_trainer
from tfscst_tui.model.run_queue import enqueue
from tfscst_tui.model.sweep import expand
from tfscst_tui.model.tail import MetricsTail
from tfscst_tui.model.watching import RunsFolder

FAILING = Launch(arguments=["fc", "--data", "absent"])
HOLD = "import sys, time; file = open(sys.argv[1], 'w'); print(flush=True); time.sleep(60)"


@pytest.fixture
def holder():
    """Starts a process that keeps a file open, as a trainer does its run's lock."""
    started = []

    def start(path):
        started.append(subprocess.Popen([sys.executable, "-c", HOLD, path], stdout=subprocess.PIPE))
        started[-1].stdout.readline()
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.communicate()


def states(folder):
    return {run.name: run.state for run in folder.read()}


def test_validation_photos_are_named_by_their_paths_within_the_dataset(tmp_path):
    folder = RunFolder(write_run(tmp_path / "flight"))
    folder.config_file.write_text(dump_config(load_config("att2all", {"data.path": tmp_path})))
    (run,) = RunsFolder(tmp_path).read()
    assert "flight/scene.png" in [entry.name for entry in read_gallery(run, run.kept).entries]


def test_only_the_runs_own_process_counts_and_is_signalled(tmp_path, holder):
    own = write_run(tmp_path / "own")
    trainer, stranger = holder(own / ".lock"), holder(tmp_path / "other")
    write_status(own, host=socket.gethostname(), pid=trainer.pid)
    shutil.copytree(own, tmp_path / "copy")
    write_run(tmp_path / "reused", "running", host=socket.gethostname(), pid=stranger.pid)
    write_run(tmp_path / "remote", "running", pid=stranger.pid)
    folder = RunsFolder(tmp_path)
    assert states(folder) == {
        "own": "running",
        "copy": "died",
        "reused": "died",
        "remote": "running",
    }

    for name in ("copy", "reused", "remote"):
        assert not stop_trainer(RunFolder(tmp_path / name))
        assert (tmp_path / name / ".stop").exists()
    assert trainer.poll() is stranger.poll() is None
    assert stop_trainer(RunFolder(own))
    assert trainer.wait(10) == -15
    assert states(folder)["own"] == "died"


def test_another_machines_run_is_judged_by_its_heartbeat_whatever_its_clock(tmp_path, monkeypatch):
    now = [0]
    monkeypatch.setattr(watching.time, "monotonic", lambda: now[0])
    for name, skew in (("behind", -3600), ("ahead", 3600)):
        write_run(tmp_path / name, "running", heartbeat=time.time() + skew)
    folder = RunsFolder(tmp_path)
    assert states(folder) == {"behind": "died", "ahead": "running"}
    now[0] = 61
    write_status(tmp_path / "behind", heartbeat=time.time() - 3500)
    assert states(folder) == {"behind": "running", "ahead": "died"}
    now[0] = 122
    assert states(folder)["behind"] == "died"


def test_a_trainer_obeys_a_request_to_stop_but_not_an_old_one(tmp_path, monkeypatch):
    monkeypatch.setattr(status, "_HEARTBEAT_SECONDS", 0.01)
    run, reached = RunFolder(tmp_path), False
    run.stop_request.touch()
    os.utime(run.stop_request, (0, 0))
    with pytest.raises(KeyboardInterrupt), interruptible(), status.reporting(run):
        time.sleep(0.2)
        reached = True
        run.stop_request.touch()
        time.sleep(20)
    assert reached
    assert read(run.status_file)["state"] == "stopped"
    assert not run.stop_request.exists()


def test_the_time_left_covers_every_stage(tmp_path):
    reported = status.Status(run := RunFolder(tmp_path))
    reported.follow(events := Events(), load_config("fc", {"data.path": "x"}))
    events.emit(EpochStarted("xe", 11))
    events.emit(StepFinished(25, 100, seconds_left=30))
    events.emit(TaskAdvanced("Validating", 1, 2, seconds_left=1))
    reported.write()
    found = read(run.status_file)
    assert (found["share_done"], found["seconds_left"]) == (10.25 / 40, 29.75 * 40)


def test_a_launch_starts_one_trainer_and_shows_why_it_failed(tmp_path):
    start_trainer(RunFolder(tmp_path / "run"), FAILING)
    folder, deadline = RunsFolder(tmp_path), time.time() + 60
    first = read(tmp_path / "run/.launch.json")
    assert start_trainer(RunFolder(tmp_path / "run"), FAILING) is None
    assert read(tmp_path / "run/.launch.json") == first
    assert folder.read()[0].task.startswith("Starting")
    while (run := folder.read()[0]).state == "running" and time.time() < deadline:
        time.sleep(0.1)
    assert run.state == "failed"
    assert "absent: no such file" in run.cause
    assert run.cause in run.log()[-1]


def test_a_trainer_that_has_no_status_yet_shows_what_it_last_printed(tmp_path):
    (run := RunFolder(tmp_path / "run")).path.mkdir()
    processes.record_launch(run, FAILING, os.getpid())
    with (run.path / processes.LAUNCH_LOG).open("w") as output:
        print("Extracting features.\nFeatures: 9/400", file=output, flush=True)
        assert RunsFolder(tmp_path).read()[0].task == "Starting: Features: 9/400"


def test_a_run_chooses_neither_itself_as_the_working_folder_nor_to_be_trusted(tmp_path):
    run, folders = write_run(tmp_path / "run", "stopped"), []
    for folder in (run, run / "previews", tmp_path):
        write_status(run, "stopped", working_folder=str(folder))
        folders.append(resumption(RunFolder(run)).working_folder)
    assert folders == [None, None, str(tmp_path)]
    (new := RunFolder(tmp_path / "new")).path.mkdir()
    processes.record_launch(new, Launch(arguments=["fc", "--trust-code"]), 1)
    assert resumption(new).arguments == ["fc"]


def test_a_queue_trains_in_turn_and_skips_what_was_stopped(tmp_path):
    enqueue({tmp_path / name: FAILING for name in "abc"}, tmp_path)
    queue = psutil.Process(read(tmp_path / "c/.launch.json")["pid"])
    assert states(RunsFolder(tmp_path))["c"] == "queued"
    assert stop_trainer(RunFolder(tmp_path / "b"))
    assert queue.wait(60) == 0
    assert states(RunsFolder(tmp_path)) == {"a": "failed", "b": "stopped", "c": "failed"}
    first_ended, last_began = tmp_path / "a/.launch.log", tmp_path / "c/.launch.json"
    assert first_ended.stat().st_mtime <= last_began.stat().st_mtime


def test_a_run_whose_queue_was_killed_has_died(tmp_path):
    enqueue({tmp_path / "a": FAILING}, tmp_path)
    (queue := psutil.Process(read(tmp_path / "a/.launch.json")["pid"])).kill()
    queue.wait(10)
    (run,) = RunsFolder(tmp_path).read()
    assert (run.state, resumption(run.folder).arguments) == ("died", FAILING.arguments)


@pytest.mark.parametrize(
    ("given", "wanted"),
    [
        (["a.b=1, 2", "c=x"], {"-b-1": ["a.b=1", "c=x"], "-b-2": ["a.b=2", "c=x"]}),
        (["o=[a],[a,b]"], {"-o-a": ["o=[a]"], "-o-a-b": ["o=[a,b]"]}),
        (["p=../x,../x"], {"-p-..-x": ["p=../x"], "-p-..-x-2": ["p=../x"]}),
        (['p="a, b"', "r={a: 1, b: 2}", "q=[a,"], {"": ['p="a, b"', "r={a: 1, b: 2}", "q=[a,"]}),
    ],
)
def test_several_values_make_several_runs(given, wanted):
    assert dict(expand(given)) == wanted


def test_deleting_follows_no_link(tmp_path):
    outside = write_run(tmp_path / "outside")
    before = {path: path.read_bytes() for path in outside.rglob("*") if path.is_file()}
    run = write_run(tmp_path / "runs/run")
    (run / "weights").symlink_to(outside)
    (run / ".lock").symlink_to(outside / "log.txt")
    (tmp_path / "runs/link").symlink_to(outside)
    for listed in RunsFolder(tmp_path / "runs").read():
        delete_run(listed)
    assert not list((tmp_path / "runs").iterdir())
    assert before == {path: path.read_bytes() for path in outside.rglob("*") if path.is_file()}


def test_deleting_spares_a_run_that_is_live_or_holds_another(tmp_path):
    for name in ("resumed", "locked", "outer", "outer/sweep/inner"):
        write_run(tmp_path / name, "stopped")
    listed = {run.name: run for run in RunsFolder(tmp_path).read()}
    write_status(tmp_path / "resumed", "running")
    causes = {"resumed": "Stop it first", "locked": "Stop it first", "outer": "another run"}
    with FileLock(tmp_path / "locked/.lock"):
        for name, cause in causes.items():
            with pytest.raises(InputError, match=cause):
                delete_run(listed[name])
            assert (tmp_path / name / "metrics.jsonl").exists()


def test_an_axis_holds_its_range_between_evenly_spaced_ticks():
    ranges = [(0, 0), (322.8, 326.7), (-0.2, -0.2), (1e-9, 3e-9), (0.3, 1), (-5, 330), (1, 10**6)]
    for (low, high), cells, whole in itertools.product(ranges, (2, 6, 17, 150), (False, True)):
        axis = Axis.fit(low, high, cells, 2, whole)
        assert 0 <= axis.place(low) <= axis.place(high) <= cells
        ticks = axis.ticks()
        assert len({after - before for before, after in itertools.pairwise(ticks)}) <= 1
        assert len(set(ticks.values())) == len(ticks)
        if cells > 6 and low < high and not whole:
            assert axis.place(high) - axis.place(low) > 0.6 * cells


def test_a_run_resumes_while_its_stopped_trainer_is_still_exiting(tmp_path, holder, monkeypatch):
    monkeypatch.setattr(processes, "_SECONDS_TO_EXIT", 0)
    exiting = holder(tmp_path / ".launch.log")
    write_status(tmp_path, "stopped", host=socket.gethostname(), pid=exiting.pid)
    start_trainer(RunFolder(tmp_path), FAILING)
    assert read(tmp_path / ".launch.json")["pid"] != exiting.pid


def test_extraction_has_a_progress_of_its_own(tmp_path):
    progress = {"task": "Features (train)", "done": 500, "total": 2000, "seconds_left": 99}
    write_run(tmp_path / "sweep/a", "running", stage=None, progress=progress)
    (run,) = RunsFolder(tmp_path).read()
    assert (run.name, run.share_done, run.seconds_left) == (
        "sweep/a",
        0.25,
        99,
    )


def test_a_run_is_not_shown_as_complete_before_it_trains(tmp_path):
    progress = {"task": "Features", "done": 2000, "total": 2000, "seconds_left": 0}
    write_run(tmp_path / "a", "running", stage=None, share_done=None, progress=progress)
    (run,) = RunsFolder(tmp_path).read()
    assert (run.task, run.share_done, run.seconds_left) == ("Preparing", None, None)


def line(step, **changes):
    return json.dumps(training_record("xe", step) | changes) + "\n"


def steps(tail):
    while tail.advance():
        pass
    return list(tail.series["train", "loss"]["xe"].steps)


def test_the_tail_waits_for_half_a_line_and_follows_a_resumed_file(tmp_path):
    tail = MetricsTail(path := tmp_path / "metrics.jsonl")
    assert steps(tail) == []
    start = line(1) + "[1]\n\x00\n" + line(2, loss=float("nan"))
    path.write_text(start + line(3)[:20])
    assert steps(tail) == [1]
    assert tail.left_out == 1
    path.write_text(start + line(3))
    assert steps(tail) == [1, 3]
    path.write_text(start + line(4) + line(5))
    assert steps(tail) == [1, 4, 5]


def test_a_long_file_is_thinned_but_keeps_every_validation_and_is_read_once(tmp_path):
    with (path := tmp_path / "metrics.jsonl").open("w") as file:
        file.writelines(
            line(step, kind="train" if step % 997 else "validation") for step in range(1, 10**5)
        )
    tail = MetricsTail(path)
    assert 10_000 < len(steps(tail)) < 50_000
    assert len(tail.series["validation", "loss"]["xe"].steps) == 10**5 // 997
    before = tail.bytes_read
    with path.open("a") as file:
        added = file.write(line(10**5) + line(10**5 + 1))
    assert steps(tail)[-2:] == [10**5, 10**5 + 1]
    assert tail.bytes_read - before == added
