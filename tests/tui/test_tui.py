"""The app, driven by keys and the mouse."""

import asyncio
import re
import shutil
import time
from pathlib import Path

import psutil
import pytest
from made_up_runs import WORDS, write_run
from small_data import read, records, write_colour_dataset, write_json
from textual.widgets import Input

from tfscst_tui.app import TfscstApp
from tfscst_tui.model.commands import Outcome
from tfscst_tui.model.processes import LAUNCH, find_trainer
from tfscst_tui.screens import jobs


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("NO_COLOR", raising=False)
    monkeypatch.setattr(Input.cursor_blink, "_default", False)
    yield
    for run in TfscstApp(tmp_path / "runs").runs:
        if (run.path / LAUNCH).exists():
            trainer = find_trainer(run.folder, read(run.path / LAUNCH))
            if isinstance(trainer, psutil.Process):
                trainer.kill()


def shown(pilot):
    return "\n".join(line.text for line in pilot.app.screen._compositor.render_strips())


async def until(pilot, pattern, seconds=30):
    deadline = time.monotonic() + seconds
    while not re.search(pattern, shown(pilot)):
        assert time.monotonic() < deadline, f"{pattern} is not in:\n{shown(pilot)}"
        await asyncio.sleep(0.02 if seconds <= 30 else 0.5)
    await pilot.pause()


async def fill(pilot, **fields):
    for name, value in fields.items():
        pilot.app.screen.query_one(f"#{name}", Input).value = value
    await pilot.pause()


def drive(steps, size=(100, 30)):
    async def run():
        async with TfscstApp(Path("runs")).run_test(size=size) as pilot:
            await steps(pilot)

    asyncio.run(run())


def write_some_runs():
    progress = {"task": "scst epoch 3/4", "done": 40, "total": 100}
    live = {"progress": progress, "seconds_left": 400, "heartbeat": 1e12}
    write_run(Path("runs/att2all-seed-1"), "running", **live)
    write_run(Path("runs/att2all-seed-2"), "done", pace=2, age=1)
    write_run(Path("runs/fc"), "failed", age=2, error="The loss became NaN by step 600.")
    write_run(Path("runs/updown_hsg-flickr8k-20260101-1200-0a1b2c"), "stopped", age=3)
    write_run(Path("runs/att2in"), "running", age=4, heartbeat=0)


SCREENS = {
    "empty": ([], "no runs here"),
    "runs": ([], "5 runs"),
    "light": (["t"], "5 runs"),
    "charts": (["enter"], "steps of xe"),
    "overlay": (["space", "space", "enter"], "steps of xe"),
    "captions": (["enter", "2"], "▀"),
    "log": (["down", "down", "enter"], "Training."),
    "launch": (["n"], r"\$ tfscst fit"),
    "picker": (["n", "ctrl+o"], "📁 runs"),
    "stop": (["s"], "checkpoint first"),
    "job": (["e"], "Close"),
    "help": (["?"], "Mark the run"),
}


@pytest.mark.parametrize("size", [(80, 24), (200, 50)], ids=["80x24", "200x50"])
@pytest.mark.parametrize("name", SCREENS)
def test_snapshot(name, size, snap_compare, monkeypatch):
    async def canned(arguments, note):
        note("Captioning: 300/300")
        return Outcome("Scores ×100 on 300 images", None)

    async def reach(pilot):
        keys, sign = SCREENS[name]
        for key in keys:
            await pilot.press(key)
            await pilot.pause()
        await until(pilot, sign)
        while (before := shown(pilot)) != (await pilot.pause(0.1) or shown(pilot)):
            assert before

    monkeypatch.setattr(jobs, "run_command", canned)
    if name != "empty":
        write_some_runs()
    assert snap_compare(TfscstApp(Path("runs")), terminal_size=size, run_before=reach)


def test_captions_step_through_photos_and_epochs_by_key_and_mouse():
    async def steps(pilot):
        await pilot.press("enter")
        await until(pilot, "steps of")
        await pilot.press("2", "up")
        await until(pilot, r"(?s)xe, epoch 3 \(its best\).*scst, epoch 2.*sample 2")
        await pilot.press("up", "up", "up")
        await until(pilot, r"(?s)xe, epoch 2.*scst, epoch 3 \(its best\)")
        await pilot.click(".next-photo")
        await until(pilot, r"(?s)2/2 absent.png.*cannot be read")

    write_run(Path("runs/a"))
    drive(steps)


def test_characters_are_shown_without_spaces():
    write_run(Path("runs/a"), words=WORDS | {"scst": "穿t恤的狗"})

    async def steps(pilot):
        await until(pilot, "done")
        await pilot.press("enter", "2")
        await until(pilot, "greedy 1.50 穿t恤的狗")

    drive(steps)


def test_odd_text_and_damaged_files_are_shown_as_they_are():
    odd = "[/] [bold]x\x1b[31m"
    run = write_run(Path("runs/[bold]\x1b"), "failed", words=WORDS | {"scst": odd}, error=odd)
    with (run / "metrics.jsonl").open("a") as file:
        file.write('{"kind": "train", "stage": "[/]", "step": 700, "loss": NaN}\n{"kind": "tr')
    for name, junk in (
        ("a", "{"),
        ("b", "[]"),
        ("c", '{"state": [], "stages": {"x": 1}, "pid": "1"}'),
    ):
        for file in write_run(Path(f"runs/{name}"), age=1).rglob("*.json*"):
            file.write_text(junk)
    escaped = re.escape(r"[/] [bold]x\x1b[31m")

    async def steps(pilot):
        await pilot.press(*["down"] * 3)
        await until(pilot, r"(?s)a +✗ died.*\[bold\]\\x1b +✗ failed.*" + escaped)
        await pilot.press("enter")
        await until(pilot, f"(?s){escaped}.*Training.*{escaped}")
        await pilot.press("2")
        await until(pilot, f"greedy 1.50 {escaped}")
        await pilot.press("1")
        await until(pilot, "1 NaN left out")
        shutil.rmtree(run)
        await until(pilot, "3 runs")
        for _ in range(3):
            await pilot.press("enter", "1", "2", "right", "down", "3", "escape", "down")
        await until(pilot, "3 runs")

    drive(steps, size=(130, 30))


def test_the_form_shows_each_error_before_anything_starts():
    write_colour_dataset(Path("my data"))
    write_json(Path("runs/taken/notes.json"), {})

    async def steps(pilot):
        await pilot.press("n")
        await until(pilot, r"\$ tfscst fit att2all --run-dir runs/att2all-demo-1")
        for fields, error in [
            ({"others": "decoder.unit=3"}, "Did you mean 'units'"),
            ({"others": "'order=[xe"}, "no closing quotation"),
            ({"others": "stages.scst.reward=absent:f"}, "no module 'absent'"),
            ({"others": "", "name": "taken"}, "runs/taken exists"),
            ({"name": "", "data": "[/]"}, "no such file"),
        ]:
            await fill(pilot, **fields)
            await pilot.press("ctrl+s")
            await until(pilot, error)
        await pilot.press("ctrl+o", *"my data", "enter")
        await until(pilot, r"Karpathy JSON: 25 images \(train 19, val 6\)")
        await pilot.click("#stages Input")
        await pilot.press("3")
        await fill(pilot, others="'order=[xe]'")
        await until(pilot, r"\[xe\]'(.|\n)*\[xe\]'")
        await until(pilot, "--data 'my data' --run-dir runs/att2all-1 --set stages.xe.epochs=3")

    drive(steps, size=(120, 40))
    assert [path.name for path in Path("runs").iterdir()] == ["taken"]


def test_every_theme_draws_states_and_shades():
    async def steps(pilot):
        await pilot.press("enter")
        await until(pilot, "steps of")
        await pilot.press("2")
        for theme in pilot.app.available_themes:
            pilot.app.theme = theme
            pilot.app.screen.show(pilot.app.runs)
        await until(pilot, "State loss 0")

    write_run(Path("runs/a"), "stopped")
    drive(steps)


def test_the_palette_has_the_screens_actions():
    async def steps(pilot):
        await pilot.press("ctrl+p", *"stop")
        await until(pilot, "with a checkpoint")
        await pilot.press("enter")
        await until(pilot, "checkpoint first")
        await pilot.press("y")
        await until(pilot, "1 running")

    write_run(Path("runs/remote"), "running")
    drive(steps)
    assert Path("runs/remote/.stop").exists()


@pytest.mark.slow
def test_a_real_run_is_launched_watched_stopped_resumed_and_used():
    run = Path("runs/att2all-demo-1")

    async def launch_and_watch(pilot):
        await pilot.press("n")
        small = "data.limit=200 decoder.kind=fc decoder.units=16"
        await fill(pilot, others=f"{small} 'order=[xe]' stages.xe.epochs=500")
        await pilot.press("ctrl+s")
        await until(pilot, "● running")
        await pilot.press("enter")
        await until(pilot, r"CIDEr \d", seconds=300)
        await pilot.press("2")
        await until(pilot, r"(?s)greedy \d.*References \(generated\)")

    async def stop(pilot):
        await until(pilot, "● running")
        await pilot.press("s", "y")
        await until(pilot, "■ stopped", seconds=120)

    async def resume_and_caption(pilot):
        epochs = len(records(run, "validation"))
        await until(pilot, "■ stopped")
        await pilot.press("r")
        await until(
            pilot,
            f"● running +xe ({'|'.join(str(epochs + later) for later in range(2, 99))})/",
            300,
        )
        await stop(pilot)
        photo = read(min(run.glob("previews/*")))["images"][0]["photo"]
        await pilot.press("c")
        pilot.app.screen.query_one(Input).value = photo
        await pilot.press("enter")
        await until(pilot, "Close", seconds=120)
        assert re.fullmatch(r"[A-Z][a-z ]+\.", str(pilot.app.screen.query_one("#result").content))

    for steps in (launch_and_watch, stop, resume_and_caption):
        drive(steps)
    epochs = [record["epoch"] for record in records(run, "validation")]
    assert epochs == list(range(1, len(epochs) + 1))
    assert "Resuming" in (run / "log.txt").read_text()
