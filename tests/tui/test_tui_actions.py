"""Acting on runs in the app: launching, queueing, stopping, deleting and the jobs."""

import socket
from pathlib import Path

import psutil
import pytest
from driving import drive, fill, press, shown, until, use_stand_in
from filelock import FileLock
from made_up_runs import write_run
from small_data import read, records, write_colour_dataset, write_json
from textual.widgets import Input

from tfscst.config.loading import load_config, parse_overrides
from tfscst.runs.folder import RunFolder
from tfscst_tui.model.configs import Template, shipped_purposes
from tfscst_tui.model.form import Form
from tfscst_tui.model.watching import RunsFolder
from tfscst_tui.screens import base


@pytest.fixture
def started(monkeypatch):
    """The arguments of the trainers that would have started."""
    launches = []
    monkeypatch.setattr(base, "start_trainer", lambda _, launch: launches.append(launch.arguments))
    return launches


def test_the_form_shows_each_error_and_proposes_a_config(started):
    write_colour_dataset(Path("my data"))
    write_json(Path("runs/taken/notes.json"), {})

    async def steps(pilot):
        await press(pilot, "d n", r"For large datasets.*--run-dir runs/att2all-demo-1")
        for fields, error in [
            ({"others": "decoder.unit=3"}, "Did you mean 'units'"),
            ({"others": "'order=[xe"}, "no closing quotation"),
            ({"others": "stages.scst.reward=cider,absent:f"}, "no module 'absent'"),
            ({"others": "", "name": "taken"}, "runs/taken exists"),
        ]:
            await fill(pilot, **fields)
            await press(pilot, "ctrl+s", error)
        await fill(pilot, name="", others="'order=[xe]'")
        await pilot.press("ctrl+o")
        pilot.app.screen.query_one(Input).value = "my data"
        await press(pilot, "enter", r"25 images \(train 19, val 6\).*The default: finds out")
        await pilot.click("StageFields Input")
        await press(pilot, "3", r"fit auto --data 'my data' .*epochs=3")
        await press(pilot, "up up up enter" + " down" * 5 + " enter", r"fit att2all .*epochs=3")
        await press(pilot, "ctrl+s", "no runs here")

    drive(steps, size=(120, 40))
    assert [" ".join(arguments) for arguments in started] == [
        "att2all --run-dir runs/att2all-demo-1",
        "att2all --data my data --run-dir runs/att2all-1 --set stages.xe.epochs=3 --set order=[xe]",
    ]
    assert all(shipped_purposes().values())


def test_several_values_queue_runs_which_stay_queued_after_quitting():
    async def queue(pilot):
        await press(pilot, "n", r"\$ tfscst fit")
        await fill(pilot, name="s", seed="1, 2")
        await until(pilot, "Queues 2 runs, one after another: s-seed-1, s-seed-2")
        await press(pilot, "ctrl+s", "2 queued")

    async def cancel(pilot):
        await until(pilot, "2 queued")
        await press(pilot, "space space s y", "■ stopped.*■ stopped")

    Path("runs").mkdir()
    with FileLock(f"runs/.queue-{socket.gethostname()}.lock"):  # as if an earlier queue had it
        drive(queue)
        launch = read(Path("runs/s-seed-2/.launch.json"))
        drive(cancel)
    assert launch["arguments"] == ["att2all", "--run-dir", "runs/s-seed-2", "--set", "seed=2"]
    assert psutil.Process(launch["pid"]).wait(30) == 0
    assert not list(Path("runs").glob("*/.launch.log"))


def test_a_run_is_cloned_fine_tuned_resumed_and_deleted(started):
    write_run(Path("runs/a"), "stopped", baseline="leave_one_out")
    write_run(Path("runs/live"), "running", age=1)

    async def steps(pilot):
        await press(pilot, "N", r"Clone a.*leave_one_out.*\$ tfscst fit")
        await press(pilot, "ctrl+s", "2 runs.*Filter")
        await press(pilot, "f", r"Fine-tune a.*\$ tfscst fit")
        await press(pilot, "ctrl+s", "2 runs.*Filter")
        await press(pilot, "r D n", "2 runs")
        assert Path("runs/a").exists()
        await press(pilot, "space space D", r"Delete a\? ")
        await press(pilot, "y", "1 run,")
        await press(pilot, "escape D a s t o p", "Stop the run")
        await press(pilot, "enter", "checkpoint first")
        await press(pilot, "y", "Asked to stop")

    drive(steps)
    assert [path.name for path in Path("runs").iterdir()] == ["live"]
    assert [" ".join(arguments).replace(f"{Path.cwd()}/", "") for arguments in started] == [
        "runs/a/config.yaml --run-dir runs/a-copy-1",
        'runs/a/config.yaml --run-dir runs/a-tuned-1 --set init_from="runs/a"',
        "runs/a/config.yaml --run-dir runs/a",
    ]


def test_new_data_joins_or_replaces_that_of_the_run_that_is_fine_tuned():
    old = {"data.path": "old.csv", "data.images": "photos", "data.caption_column": "de"}
    run = RunFolder(write_run(Path("runs/a")))
    run.write_config(load_config(run.config_file, old))
    template = Template.of(RunsFolder(Path("runs")).read()[0], fine_tunes=True)
    for keeps_old_data, wanted in (
        (True, [("old.csv", "photos", "de"), ("a, b", None, None)]),
        (False, [("a, b", None, None)]),
    ):
        form = Form(Path("runs"), str(run.config_file), "a, b", template=template)
        form.keeps_old_data = keeps_old_data
        ((_, config, arguments),) = form.new_runs()
        every = (config.data, *config.more_data)
        assert [(data.path, data.images, data.caption_column) for data in every] == wanted
        assert parse_overrides(each for each in arguments if "=" in each)["init_from"] == "runs/a"


def test_retraining_adds_the_runs_review_to_its_data(colours, monkeypatch):
    run = RunFolder(write_run(Path("runs/a")))
    run.write_config(load_config(run.config_file, {"data.path": str(colours)}))
    write_json(run.metadata_file, read(run.metadata_file) | {"demo": False})
    Path("reviews").mkdir()
    Path("reviews/a.csv").write_text(f"image,caption\n{colours}/images/00.png,A brick wall\n")
    started = []
    monkeypatch.setattr(
        "tfscst_tui.screens.base.start_trainer", lambda _, launch: started.extend(launch.arguments)
    )

    async def steps(pilot):
        await press(pilot, "R", r"Retrain a with a review.*\$ tfscst fit")
        await press(pilot, "ctrl+s", "att2all on colours")
        while not started:
            await pilot.pause(0.05)

    drive(steps)
    assert started[-2:] == ["--set", 'more_data=[{"path": "reviews/a.csv"}]']


def test_jobs_run_with_their_options_and_show_their_result_or_error():
    commands = use_stand_in()
    write_run(Path("runs/a"))

    async def steps(pilot):
        await press(pilot, "e enter up enter down 0 ctrl+s", "The beam is 0.*A note")
        await press(pilot, "backspace ctrl+s", "✓ The result")
        for key in "hpx":
            await press(pilot, f"escape {key} ctrl+s", "✓ The result")
        await press(
            pilot, "escape v n e w ctrl+s", "Closing this ends it.*http://127.0.0.1:1/secret"
        )

    drive(steps)
    assert commands() == [
        "evaluate runs/a --beam=0 --split=val --stage=xe",
        "evaluate runs/a --split=val --stage=xe",
        "evaluate runs/a --report=reports/a.html --split=val --stage=scst",
        "pack runs/a --stage=scst --to=packed/a",
        "export runs/a --stage=scst",
        "review runs/a --output=reviews/a.csv --stage=scst -- new",
    ]


@pytest.mark.slow
def test_a_real_run_is_launched_watched_stopped_resumed_and_used():
    run = Path("runs/att2all-demo-1")

    async def launch_and_watch(pilot):
        await press(pilot, "n", r"\$ tfscst fit")
        await fill(pilot, others="data.limit=200 decoder.units=16 order=[xe] stages.xe.epochs=500")
        await press(pilot, "ctrl+s", "● running")
        await pilot.press("enter")
        await until(pilot, r"val ◆\d", seconds=300)
        await press(pilot, "2", r"200 photos.*CIDEr \d.*References \(generated\)")

    async def stop(pilot):
        await until(pilot, "● running")
        await press(pilot, "s", "A run writes a checkpoint")
        await pilot.press("y")
        await until(pilot, "■ stopped", seconds=120)

    async def resume_and_caption(pilot):
        epochs = len(records(run, "validation"))
        await until(pilot, "■ stopped")
        await pilot.press("r")
        later = "|".join(str(epochs + more) for more in range(2, 99))
        await until(pilot, f"● running +xe ({later})/", seconds=300)
        await stop(pilot)
        await press(pilot, "c", "a folder of photos")
        pilot.app.screen.query_one(Input).value = RunFolder(run).validation_photos()[0]["photo"]
        await pilot.press("enter")
        # So young a model's confidence may be no better than chance, and is then not given.
        await until(pilot, r"log probability -\d", seconds=120)
        answer = pilot.app.screen.query_one("Trial").answer
        assert ("% confident" in shown(pilot)) == (answer.confidence is not None)
        assert len(answer.attention_weights) == len(answer.caption.split())
        assert sum(answer.attention_weights[0]) == pytest.approx(1, abs=0.01)

    for steps in (launch_and_watch, stop, resume_and_caption):
        drive(steps)
    epochs = [record["epoch"] for record in records(run, "validation")]
    assert epochs == list(range(1, len(epochs) + 1))
    assert "Resuming" in (run / "log.txt").read_text()
