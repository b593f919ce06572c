"""Reading runs in the app: the list, the charts, the captions and the differences."""

import re
from pathlib import Path

from driving import drive, press, shown, until, use_stand_in
from made_up_runs import WORDS, write_run
from textual.widgets import Input

from tfscst_tui.widgets.photo import Photo


def test_runs_are_filtered_and_sorted_and_only_like_scores_are_ranked_together():
    write_run(Path("runs/run-10"), pace=2, baseline="leave_one_out")
    write_run(Path("runs/other"), "stopped", age=1, pace=3, val="two")
    write_run(Path("runs/run-2"), age=2)

    async def steps(pilot):
        await until(pilot, r"run-10 .*leave_one_out.*176.4 A.*other.*179.3 B.*run-2.*161.1 A")
        await press(pilot, "o", "Run▾.*other.*run-2.*run-10")
        await press(pilot, "O", "Run▴.*run-10.*run-2.*other")
        await pilot.click("RunTable", offset=(95, 0))
        await until(pilot, "CIDEr▾.*run-10.*run-2.*other")
        await press(pilot, "slash s t o p enter", "1 of 3 runs.*─ other ─")
        await press(pilot, "escape", ": 3 runs")
        await press(pilot, "question_mark", "zoom to a stage")

    drive(steps)


def test_charts_lead_with_the_kept_epoch_and_have_a_cursor_zoom_and_smoothing():
    write_run(Path("runs/a"), baseline="leave_one_out")
    scst = r"scst \(leave_one_out\)"

    async def steps(pilot):
        await press(pilot, "enter", rf"kept CIDEr 161.1.*val ◆161.1.*161.11  {scst} epoch 2, kept")
        assert "baseline" not in shown(pilot) and "Reward spread" in shown(pilot)
        await press(pilot, "right right", f"153.97  {scst} epoch 3, step 600")
        await press(pilot, "shift+left left", "143.21  xe epoch 3, kept, step 300")
        await press(pilot, "z enter", f"epochs of {scst}\\s.* 160┤.* 154┤.* 1  +2  +3")
        assert "Loss" not in shown(pilot)
        await press(pilot, "u", "steps of.* 100 .* 300")
        await pilot.click("Plot", offset=(9, 5))
        await until(pilot, f"153.64  {scst} epoch 1")
        await press(pilot, "escape down down down", "Reward spread.* 40┤.* 30┤")
        await press(pilot, "m", "smoothed over 5 records")
        rough_middle = shown(pilot)
        await press(pilot, "m m m", f"steps of {scst} *\n")
        assert shown(pilot).splitlines()[4:] != rough_middle.splitlines()[4:]
        await press(pilot, "escape pagedown", "Chart 5/8.*State loss")
        await press(pilot, "escape", "1 run")

    drive(steps, size=(80, 24))


def test_marked_runs_are_overlaid_and_compared():
    write_run(Path("runs/a"))
    write_run(Path("runs/b"), pace=2, age=1, baseline="leave_one_out")
    write_run(Path("runs/c"), age=2, val="two")

    async def steps(pilot):
        await press(
            pilot, "space space space enter", "do not compare.*━ a B +161.11.*━ b B +176.43"
        )
        await press(pilot, "2", r"against a scst \(greedy\)")
        assert re.search(r"b scst \(leave_one_out\) +176.4 +\+15.3 +\+\d+\.\d to \+", shown(pilot))
        assert re.search(r"c scst \(greedy\) +161.1 +other photos", shown(pilot))
        assert re.search("stages.scst.baseline +greedy +leave_one_out +greedy", shown(pilot))

    drive(steps, size=(100, 36))


def test_captions_list_every_photo_at_the_kept_epoch_and_show_where_the_model_looked():
    commands = use_stand_in()
    write_run(Path("runs/a"))

    async def steps(pilot):
        await press(
            pilot, "enter 2", r"epoch 2, kept  3 photos.*absent.png +96.7 +-3.6 +60%.*third"
        )
        await until(pilot, "A sample, of reward 100.0: sample 2.*xe epoch 3, kept.*State loss 0")
        await press(pilot, "o", r"Change▾.*third.png +185.3 +\+70.7.*scene.*absent")
        await press(pilot, "right_square_bracket", r"epoch 3  3 photos")
        await press(pilot, "z", r"xe epoch 3, kept  3 photos · change from scst")
        await press(pilot, "z slash k i t e", "1 of 3 photos.*A red square: third")
        await press(pilot, "escape o", r"Conf.▾.*scene.*absent.*A red square: scene")
        await pilot.press("right")
        photo = pilot.app.screen.query_one(Photo)
        await until(pilot, "^(?!.*Loading the model)")
        await pilot.press("right")
        lit = photo.children[0].image
        assert lit.getpixel((3, 0)) == (255, 255, 255) and max(lit.getpixel((0, 2))) < 60
        await press(pilot, "down down", "with the kept weights.*a red square.*a kite")
        await pilot.press("escape")
        assert not photo.weights

    drive(steps, size=(100, 36))
    assert commands() == ["caption runs/a - --json --attention-weights --stage=scst"]


def test_characters_are_shown_without_spaces():
    write_run(Path("runs/a"), words=WORDS | {"scst": "穿 t 恤 的 狗"})

    async def steps(pilot):
        await press(pilot, "enter 2", "穿t恤的狗.*穿t恤的狗.*穿t恤的狗")

    drive(steps)


def test_one_process_captions_photos_and_folders_until_the_options_change():
    commands = use_stand_in()
    write_run(Path("runs/a"))
    Path("mine").mkdir()
    for name in ("mine/1.png", "mine/broken.png", "2.png"):
        Path(name).write_bytes(Path("runs/a/scene.png").read_bytes())

    async def add(pilot, path, then):
        await press(pilot, "c", "a folder of photos")
        pilot.app.screen.query_one(Input).value = path
        await press(pilot, "enter", then)

    async def steps(pilot):
        await add(pilot, "mine", "2 photos.*1.png +50% +Beam False.*broken.png +it is empty")
        await add(pilot, "2.png", "3 photos.*2.png +50% +Beam False.*1.png")
        await press(pilot, "d down 3 ctrl+s", "--beam=3  3 photos.*Beam True.*Beam True")
        await press(pilot, "d down backspace 0 ctrl+s", "The beam is 0")

    drive(steps)
    beams = [re.findall(r"--beam=(\d)", command) for command in commands()]
    assert beams == [[], ["3"], ["0"]]
