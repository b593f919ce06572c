"""The page of `evaluate --report`, as a file and in a browser."""

import base64
import io
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from made_up_runs import write_run
from PIL import ExifTags, Image
from playwright.sync_api import expect

from tfscst.config.settings import EncoderSettings
from tfscst.inference.report.evaluated import StageCaptions
from tfscst.inference.report.page import learning_charts, write_report
from tfscst.runs.folder import RunFolder


def page_of(evaluated, folder):
    write_report(evaluated, folder / "page.html")
    return (folder / "page.html").read_text("utf-8")


def thumbnails_of(page):
    found = re.findall(r'<img src="data:image/webp;base64,([^"]*)" alt="([^"]*)"', page)
    return {name: Image.open(io.BytesIO(base64.b64decode(data))) for data, name in found}


def test_the_page_has_every_section_and_names_nothing_outside_it(evaluated, tmp_path):
    page = page_of(replace(evaluated, run=RunFolder(write_run(tmp_path / "run"))), tmp_path)
    sections = re.findall(r'<section id="(\w+)"', page)
    assert sections == ["scores", "groups", "changes", "commonest", "curves", "photos"]
    assert set(re.findall(r'(?:src|href)="(#|data:|.)', page)) == {"#", "data:"}
    assert str(tmp_path) not in page
    assert (page.count("<script"), page.count("<i>"), page.count("<b>.png")) == (1, 0, 0)
    assert "<dt>Words used</dt><dd>1,234</dd>" in page


def test_one_stage_on_one_ready_made_feature_makes_a_page(evaluated, tmp_path, messages):
    example = replace(evaluated.examples[0], photo=Path("river.png"))
    stage = StageCaptions("scst", captions=[""], texts=[""])
    bare = replace(evaluated, examples=[example], stages=[stage], scores={})
    page = page_of(bare, tmp_path)
    assert re.findall(r'<section id="(\w+)"', page) == ["scores", "commonest", "photos"]
    assert "only their captions are shown" in page
    assert "CIDEr is 0 on a single photo" in page
    assert not messages


def test_thumbnails_are_small_and_upright_and_lost_photos_are_named(evaluated, tmp_path, messages):
    river, lake, _, ten, _ = (example.photo for example in evaluated.examples)
    (exif := Image.Exif())[ExifTags.Base.Orientation] = 6
    Image.new("RGB", (2048, 1024)).save(river, "JPEG", exif=exif)
    Image.new("RGB", (64, 32)).save(ten, "HEIF")
    lake.unlink()
    page = page_of(evaluated, tmp_path)
    sizes = {name: image.size for name, image in thumbnails_of(page).items()}
    assert (len(sizes), sizes["water/river.png"], sizes["land/10.png"]) == (
        4,
        (512, 1024),
        (64, 32),
    )
    assert "A café by a still lake." in page
    (warning,) = messages
    assert "water/lake.png" in warning


def test_thumbnails_have_the_runs_pixel_range(evaluated, tmp_path):
    encoder = EncoderSettings(pixel_range=(0, 400))
    Image.fromarray(np.full((8, 8), 300, np.uint16)).save(evaluated.examples[0].photo)
    shown = thumbnails_of(page_of(replace(evaluated, encoder=encoder), tmp_path))["water/river.png"]
    assert np.mean(shown) == pytest.approx(192, abs=3)


def test_many_photos_get_smaller_thumbnails_and_the_worst_come_first(
    evaluated, tmp_path, monkeypatch
):
    monkeypatch.setattr("tfscst.inference.report.page._MAX_THUMBNAILS", 2)
    monkeypatch.setattr("tfscst.inference.report.page._THUMBNAIL_PIXELS", 2 * 20**2)
    page = page_of(replace(evaluated, stages=[evaluated.chosen]), tmp_path)
    sizes = {name: image.size for name, image in thumbnails_of(page).items()}
    assert sizes == {"water/lake.png": (20, 15), "land/&lt;b&gt;.png": (20, 15)}
    assert "Only the worst 2 have thumbnails" in page


def test_curves_lie_end_to_end_and_mark_the_kept_epochs(evaluated, tmp_path):
    run = RunFolder(write_run(tmp_path / "run"))
    evaluated = replace(evaluated, run=run)
    lines = learning_charts(evaluated)[0].lines
    for stage, result in run.results().items():
        (kept,) = (point for point in lines[stage] if point.is_kept)
        assert kept.value == pytest.approx(100 * result.best_scores["CIDEr"])
    points = lines["xe"] + lines["scst"]
    assert [point.x for point in points] == sorted(point.x for point in points)
    assert points[-1].x == 1
    assert all(0 <= point.y <= 1 for point in points)
    run.metrics_file.unlink()
    assert learning_charts(evaluated) == []


@pytest.fixture
def address(evaluated, tmp_path, monkeypatch):
    monkeypatch.setattr("tfscst.inference.report.page._PHOTOS_AT_ONCE", 3)
    write_report(evaluated, tmp_path / "page.html")
    return (tmp_path / "page.html").as_uri()


@pytest.mark.slow
def test_sorting_search_and_a_caption_of_script_in_a_browser(evaluated, address, new_page):
    worst_first = [evaluated.names[index] for index in evaluated.worst_first]
    page = new_page()
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    page.goto(address)
    names = page.locator("#gallery .name").all_text_contents

    assert names() == worst_first[:3]
    page.click("#more")
    assert names() == worst_first
    assert page.is_hidden("#more")
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    for order, wanted in {
        "best": worst_first[:-3:-1],
        "doubtful": ["land/10.png", "water/lake.png"],
        "spoiled": ["water/lake.png", "land/<b>.png"],
        "name": ["land/<b>.png", "land/9.png", "land/10.png"],
    }.items():
        page.select_option("#sort", order)
        assert names()[: len(wanted)] == wanted

    for scope, query, wanted in [
        ("anywhere", "CAFE  by", ["water/lake.png"]),
        ("anywhere", "10.png", ["land/10.png"]),
        ("anywhere", "الأشجار", ["land/9.png"]),
        ("anywhere", "zebra", []),
        ("references", "<script>", ["land/<b>.png"]),
        ("captions", "<script>", ["land/9.png"]),
    ]:
        page.select_option("#scope", scope)
        page.fill("#search", query)
        assert names() == wanted
    of_xe, of_scst = page.locator("#gallery .caption p").all()
    assert of_xe.inner_text() == evaluated.stages[0].texts[4]
    assert of_scst.evaluate("text => getComputedStyle(text).direction") == "rtl"
    page.wait_for_function("document.querySelector('#gallery img').naturalWidth === 40")

    page.click("#commonest a")
    expect(page.locator("#gallery .name")).to_have_text(["water/lake.png", "land/10.png"])
    page.click("#groups a:has-text('water')")
    expect(page.locator("#gallery .name")).to_have_text(["water/lake.png", "water/river.png"])
    page.check("#unfamiliar")
    assert (names(), page.inner_text("#count")) == (["water/lake.png"], "1 of 5")

    assert page.title() == "Captions of runs/<i> on val"
    assert requests == [address]


@pytest.mark.slow
def test_the_address_holds_the_view_through_reload_back_and_a_new_tab(address, new_page):
    page = new_page()
    page.goto(address)
    shown = page.locator("#gallery .name")
    page.click("#groups a:has-text('water')")
    page.click("#groups a:has-text('land')")
    page.select_option("#sort", "name")
    page.fill("#search", ".png")
    page.reload()
    expect(shown).to_have_text(["land/<b>.png", "land/9.png", "land/10.png"])
    expect(page.locator("#search")).to_have_value(".png")
    page.go_back()
    page.go_back()
    expect(shown).to_have_text(["water/lake.png", "water/river.png"])
    with page.context.expect_page() as opened:
        page.click("#groups a:has-text('land')", modifiers=["Control"])
    expect(opened.value.locator("#count")).to_have_text("3 of 5")
    expect(page.locator("#count")).to_have_text("2 of 5")

    page.fill("#search", "zebra")
    expect(page.locator("#nothing")).to_be_visible()
    page.click("#clear")
    page.click("#more")
    fourth = page.locator("#gallery .card").nth(3)
    expect(fourth).to_be_focused()
    fourth.evaluate("card => card.scrollIntoView()")
    page.wait_for_url("**at=3")
    page.reload()
    bar = page.locator("nav").bounding_box()
    assert 0 <= fourth.bounding_box()["y"] - bar["height"] < 40


@pytest.mark.slow
def test_a_photo_is_enlarged_and_every_photo_is_printed(evaluated, address, new_page):
    page = new_page()
    page.goto(address)
    page.locator("#gallery .picture").first.click()
    page.keyboard.press("ArrowRight")
    page.reload()
    expect(page.locator("dialog .name")).to_have_text(evaluated.names[evaluated.worst_first[1]])
    width = page.locator("dialog img").bounding_box()["width"]
    page.keyboard.press("z")
    assert page.locator("dialog img").bounding_box()["width"] > 2.5 * width > 700
    page.go_back()
    expect(page.locator("dialog")).to_be_hidden()
    page.pdf()
    expect(page.locator("#gallery .card")).to_have_count(5)
    overflowing = "all => all.filter(each => each.scrollWidth > each.clientWidth).length"
    assert page.locator("nav, #groups .panel").evaluate_all(overflowing) == 0


@pytest.mark.slow
def test_one_stage_of_an_ensemble_with_a_missing_photo(evaluated, tmp_path, new_page):
    evaluated.examples[1].photo.unlink()
    run = RunFolder(write_run(tmp_path / "run"))
    changes = {"stages": [evaluated.chosen], "members": 2, "dataset": "<u>", "run": run}
    write_report(replace(evaluated, **changes), tmp_path / "page.html")
    page = new_page()
    page.goto((tmp_path / "page.html").as_uri())
    expect(page.locator("header")).to_contain_text("of <u> · split val · an ensemble of 2 models")
    expect(page.locator("#curves")).to_contain_text("not of those on this page")
    expect(page.locator("#scores")).to_contain_text("scst practised on its own captions")
    expect(page.locator("#gallery .absent")).to_have_count(1)
    page.locator("#gallery .picture").first.click()
    page.keyboard.press("ArrowRight")
    expect(page.locator("dialog .viewer.lost")).to_be_visible()
