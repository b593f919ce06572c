"""How the app's screens look, with ordinary runs and with odd ones."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from driving import drive, press, shown
from made_up_runs import WORDS, write_run

from tfscst_tui.app import TfscstApp

RELEASED_RUNS = Path(__file__).parents[1] / "compatibility/releases/49597c7/runs"
SMALL, LARGE = (80, 24), (160, 45)
SCREENS = {
    "runs-small": (SMALL, "", r"leave_one_out\) 3/4"),
    "runs-light": (LARGE, "t", r"leave_one_out\) 3/4"),
    "charts-small": (SMALL, "enter", "epochs of xe"),
    "overlay-large": (LARGE, "space space enter", "epochs of xe"),
    "captions-small": (SMALL, "enter 2", "cannot be read"),
    "launch-small": (SMALL, "n", r"\$ tfscst fit"),
    "job-small": (SMALL, "e", r"\$ tfscst evaluate"),
}


@pytest.mark.parametrize("name", SCREENS)
def test_snapshot(name, snap_compare):
    size, keys, sign = SCREENS[name]

    async def reach(pilot):
        await press(pilot, keys, sign)
        while (before := shown(pilot)) != (await pilot.pause(0.1) or shown(pilot)):
            assert before

    progress = {"task": "scst epoch 3/4", "done": 40, "total": 100}
    live = {"progress": progress, "seconds_left": 400, "heartbeat": 1e12}
    write_run(Path("runs/att2all-seed-1"), "running", **live)
    write_run(Path("runs/small"), "done", pace=2, age=1, baseline="leave_one_out")
    write_run(Path("runs/fc"), "failed", age=2, error="The loss became NaN by step 600.")
    write_run(Path("runs/updown_hsg-flickr8k-20260101-1200-0a1b2c"), "stopped", age=3, val="two")
    write_run(Path("runs/att2in"), "running", age=4, heartbeat=0)
    assert snap_compare(TfscstApp(Path("runs")), terminal_size=size, run_before=reach)


def test_odd_text_and_damaged_files_are_shown_as_they_are():
    odd = "[/] [bold]x\x1b[31m"
    run = write_run(Path("runs/[bold]\x1b"), "failed", words=WORDS | {"scst": odd}, error=odd)
    with (run / "metrics.jsonl").open("a") as file:
        file.write('{"kind": "train", "stage": "[/]", "epoch": 1, "step": 700, "loss": NaN}\n{"ki')
    for name, junk in (("a", "{"), ("b", '{"state": [], "stages": {"x": 1}, "pid": "1"}')):
        for file in write_run(Path(f"runs/{name}"), age=1).rglob("*.[jy]*"):
            file.write_text(junk)
    escaped = re.escape(r"[/] [bold]x\x1b[31m")

    async def steps(pilot):
        await press(pilot, "end", r"a +✗ died.*\[bold\]\\x1b +✗ failed.*" + escaped)
        await press(pilot, "enter", f"{escaped}.*Training.*{escaped}")
        await press(pilot, "2", f"absent.png[^\n]*{escaped}")
        await press(pilot, "1", "1 NaN left out")
        await press(pilot, "D", r"Delete \[bold\]\\x1b\?")
        shutil.rmtree(run)
        await press(pilot, "n", "2 runs")
        await press(pilot, "enter 1 right z", "Charts appear")
        await press(pilot, "2 right z", "Captions appear")
        await press(pilot, "4", "no readable config")
        await press(pilot, "5 c d", "Photos can be tried")

    drive(steps, size=(130, 30))


def test_the_releases_runs_show_what_they_have():
    async def steps(pilot):
        await press(pilot, "slash h s g enter", r"hsg +■ stopped +scst \(greedy\) 2/2")
        await press(pilot, "enter", "epochs of teacher ┊ transformation ┊ xe")
        await press(pilot, "2", r"epoch 1, kept +3 previews.*Reward▾ +Change +Caption.*A sample")
        await press(pilot, "4 slash r u l e s", r"encoder.pixel_rules +1")
        await press(pilot, "enter f", r"\$ tfscst fit")
        assert "encoder.pixel_rules=1" in (command := pilot.app.screen.command())
        assert 'order=["xe", "scst"]' in command

    shutil.copytree(RELEASED_RUNS / "hsg", "runs/hsg")
    shutil.copytree(RELEASED_RUNS.parent / "colours", "colours")
    config = Path("runs/hsg/config.yaml")
    config.write_text(re.sub(r"path: .*colours", "path: colours", config.read_text()))
    drive(steps)


def test_no_screen_imports_tensorflow():
    code = (
        "import pkgutil, sys, tfscst_tui as app\n"
        "for module in pkgutil.walk_packages(app.__path__, 'tfscst_tui.'):\n"
        "    __import__(module.name)\n"
        "assert 'tfscst_tui.widgets.trial' in sys.modules and 'tensorflow' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
