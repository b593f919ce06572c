"""The review page in a browser, and the whole loop from the command line."""

import json
import subprocess
from pathlib import Path
from urllib.request import Request, urlopen

import pytest
from playwright.sync_api import expect
from small_data import TINY, command, contents, set_options, write_photo

from tfscst.config.loading import load_config
from tfscst.config.settings import DataSettings
from tfscst.data.datasets import load_datasets
from tfscst.inference.review.file import read_rows
from tfscst.inference.review.reviewing import review
from tfscst.inference.review.server import listening, serving

pytestmark = pytest.mark.slow


def saved():
    return {row["image"]: row["caption"] for row in read_rows(Path("reviewed.csv"))}


def press(page, key, then):
    page.keyboard.press(key)
    expect(page.locator("#name")).to_have_text(then)


def test_the_keyboard_does_everything(start, new_page):
    session, app = start()
    script = session.items[0].captions[1]
    page = new_page()
    box = page.locator("#caption")
    with listening(0) as listener, serving(app, listener) as address:
        page.goto(f"{address}/secret/")
        expect(box).to_have_value("A red wall.")
        page.keyboard.press("Alt+z")
        assert page.locator(".viewer img").bounding_box()["width"] > 900
        assert page.evaluate("document.documentElement.scrollWidth") == 360
        page.keyboard.press("ArrowDown")
        press(page, "Enter", "arabic.png")
        assert saved() == {"<b>.png": script}
        assert box.evaluate("box => getComputedStyle(box).direction") == "rtl"
        press(page, "PageDown", "sure.png")
        page.keyboard.type(" Calm.")
        page.reload()
        expect(box).to_have_value("A lake. Calm.")
        Path("copy.png").unlink()
        press(page, "Enter", "copy.png")
        page.keyboard.press("Enter")
        expect(page.locator("#status")).to_contain_text("cannot be shown")
        assert saved() == {"<b>.png": script, "sure.png": "A lake. Calm."}
        press(page, "Control+z", "sure.png")
        assert saved() == {"<b>.png": script}
        press(page, "PageUp", "arabic.png")
        page.go_back()
        expect(page.locator("#name")).to_have_text("sure.png")

        other = new_page()
        other.goto(page.url)
        expect(other.locator("#caption")).to_have_value("A lake.")
        press(other, "Enter", "copy.png")
        box.fill("A pond.")
        page.keyboard.press("Enter")
        expect(page.locator("#status")).to_contain_text("another tab has saved “A lake.”")
        assert saved()["sure.png"] == "A lake."

        other.click("text=Decided so far")
        expect(other.locator("#gallery .caption")).to_have_text(["A lake.", script])
        other.select_option("#group", "skipped")
        other.click("text=Change")
        expect(other.locator("#name")).to_have_text("arabic.png")
    page.keyboard.press("Enter")
    expect(page.locator("#status")).to_contain_text("Not saved. The review has ended.")
    expect(box).to_have_value("A pond.")


def test_review_kill_go_on_and_retrain(trained, colours, tmp_path, cli, new_page, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for index in range(3):
        write_photo(Path(f"new/{index}.png"), (200, 70 * index, 10))
    Path("new/broken.png").write_text("No photo")
    page = new_page()
    for left in (3, 2):
        arguments = command("review", trained, "new", "--output", "reviewed.csv", "--no-browser")
        with subprocess.Popen(arguments, stdout=subprocess.PIPE, text=True) as server:
            try:
                page.goto(server.stdout.readline())
                expect(page.locator("#name")).to_contain_text(".png", timeout=120_000)
                page.fill("#caption", "A rusty wall")
                page.keyboard.press("Enter")
                expect(page.locator("#progress")).to_contain_text(f"{4 - left} saved")
            finally:
                server.kill()
    assert list(saved().values()) == ["A rusty wall"] * 2

    options = set_options(TINY | {"order": ["xe"], "data.min_word_count": 1})
    status, output, errors = cli(
        "fit", "att2all", "--data", colours, "--data", "reviewed.csv", *options
    )
    assert (status, "2 added, 0 replaced" in errors) == (0, True), errors
    assert "21 training photos" in errors
    assert f"On the same 6 validation photos, the reviewed model {trained}" in output


def test_a_datasets_worst_match_comes_first(siglip, colours, tmp_path, cli, monkeypatch):
    monkeypatch.chdir(tmp_path)
    before = contents(colours)
    rows = map(json.loads, cli("data", colours, "--match", "--list")[1].splitlines())
    _, photo, caption = min(
        (match, row["image"], caption)
        for row in rows
        for match, caption in zip(row["match"], row["captions"], strict=True)
    )

    def correct_the_first(address):
        item = json.load(urlopen(f"{address}items/next"))["item"]
        assert item["captions"] == [caption]
        change = json.dumps({"decision": "A door", "was": None}).encode()
        urlopen(
            Request(f"{address}items/{item['key']}", change, {"Content-Type": "application/json"})
        )
        raise KeyboardInterrupt

    review(
        None, [], load_config("auto", {"data.path": colours}), "reviewed.csv", 0, correct_the_first
    )
    assert contents(colours) == before
    assert {str(Path(name).resolve()): text for name, text in saved().items()} == {photo: "A door"}
    mixed = load_datasets(
        DataSettings(path=str(colours)), [DataSettings(path="reviewed.csv")], None
    )
    (corrected,) = (each.captions for each in mixed.examples if str(each.photo) == photo)
    assert ("A door" in corrected, caption in corrected) == (True, False)
