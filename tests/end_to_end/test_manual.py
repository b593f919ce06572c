"""The manual says what the code does: its tables, links, commands and examples."""

import inspect
import re
import runpy
import subprocess
import sys
import textwrap
from pathlib import Path
from typing import get_args

import pytest
from manual_examples import (
    check_extending_examples,
    check_keras_examples,
    check_life_cycle_example,
    tfscst_commands,
)
from pydantic import BaseModel
from small_data import read

import tfscst
from tfscst.config.decoders import SETTINGS_BY_KIND
from tfscst.config.loading import load_config
from tfscst.config.settings import Config
from tfscst.config.stages import Stage
from tfscst.data.datasets import load_references

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "saved_models/README.md", *sorted(ROOT.glob("docs/*.md"))]


def page(name):
    return (ROOT / name).read_text()


def blocks(text, language):
    found = re.findall(r"^```(\w*)\n(.*?)^```", text, re.DOTALL | re.MULTILINE)
    return [block for its_language, block in found if re.fullmatch(language, its_language)]


def commands(path):
    return tfscst_commands(blocks(path.read_text(), "sh"))


def keys(model, prefix=""):
    for name, field in model.model_fields.items():
        if isinstance(field.annotation, type) and issubclass(field.annotation, BaseModel):
            yield from keys(field.annotation, f"{prefix}{name}.")
        else:
            yield prefix + name


def test_the_generated_parts_are_current():
    subprocess.run([sys.executable, ROOT / "scripts/update_docs.py", "--check"], check=True)


def test_the_self_critical_step_is_shown_whole_in_under_twenty_lines():
    (shown,) = blocks(page("docs/development.md"), "python")
    assert shown == textwrap.dedent(inspect.getsource(tfscst.SelfCritical.__call__))
    assert len(shown.splitlines()) < 20


def test_every_setting_is_listed():
    text = page("docs/configuration.md")
    settings = {key for model in (Config, *get_args(Stage)) for key in keys(model)} - {"decoder"}
    settings |= {key for model in SETTINGS_BY_KIND.values() for key in keys(model, "decoder.")}
    hidden = runpy.run_path(str(ROOT / "scripts/update_docs.py"))["FOR_STORED_RUNS"] | {"objective"}
    assert set(re.findall(r"^\| `([a-z_.]+)` \|", text, re.MULTILINE)) == settings - hidden
    assert re.search(r"`decoder.units` \|.*\| `256` \|", text)  # auto's, and not the class's 512


def test_exactly_the_public_names_are_listed():
    cells = re.findall(r"^\| (`.*?) \|", page("docs/python.md").split("## Keras")[0], re.MULTILINE)
    listed = re.findall(r"`(\w+)[^`]*`", " ".join(cells))
    assert sorted(listed) == sorted(tfscst.__all__)
    assert all(getattr(tfscst, name).__name__ == name for name in listed)


@pytest.mark.parametrize("path", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_and_make_targets_exist(path):
    text = path.read_text()
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text):
        target = path.parent / name if name else path
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [
                re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings
            ]
    for target in re.findall(r"(?:^|`)make ([a-z][\w-]*)", text, re.MULTILINE):
        assert f"\n{target}:" in page("Makefile")
    assert path == PAGES[0] or f"({path.relative_to(ROOT)})" in page("README.md")


@pytest.mark.parametrize("example", blocks(page("docs/data.md"), "json|"))
def test_each_example_of_a_layout_is_read(example, tmp_path):
    (tmp_path / "captions.txt").write_text(example)
    (robin,) = load_references(tmp_path / "captions.txt")
    assert (robin.photo.name, robin.captions[0][:7]) == ("robin.jpg", "A robin")


def test_the_example_of_a_config_is_read(tmp_path):
    (example,) = blocks(page("docs/configuration.md"), "yaml")
    (tmp_path / "mine.yaml").write_text(example)
    assert load_config(tmp_path / "mine.yaml", {"data.path": "."}).stages["xe"].patience == 3


@pytest.mark.slow
@pytest.mark.usefixtures("readers_folder")
def test_the_readmes_commands_lead_from_photos_to_an_export(cli):
    for arguments in commands(PAGES[0]):
        status, _, errors = cli(*arguments)
        assert status == 0, errors
    assert Path("saved_models/birds/1/saved_model.pb").exists()
    assert read(Path("runs/better/review.json"))["parent"].endswith("runs/birds")


@pytest.mark.slow
def test_every_pages_commands_run(run_manual_commands):
    """The README's run in the test above, and unchanged ones in `tests/compatibility`."""
    (manual,) = map(read, ROOT.glob("tests/compatibility/releases/*/manual.json"))
    examples = [text for page in manual.values() for language, text in page if language == "sh"]
    released = tfscst_commands(examples)
    for path in PAGES[1:]:
        run_manual_commands([each for each in commands(path) if each not in released])


@pytest.mark.slow
@pytest.mark.usefixtures("readers_folder")
def test_the_python_examples_run(trained):
    """`tests/compatibility` runs those that a release's manual has word for word."""
    life_cycle, *keras_level = blocks(page("docs/python.md").split("## Your own")[0], "python")
    released = [
        text
        for manual in ROOT.glob("tests/compatibility/releases/*/manual.json")
        for _, text in read(manual)["python.md"]
    ]
    if life_cycle not in released:
        check_life_cycle_example(life_cycle, trained)
    while keras_level and keras_level[-1] in released:  # each continues the one before
        keras_level.pop()
    check_keras_examples(keras_level)


@pytest.mark.soak
def test_the_example_decoder_and_reward_train_from_outside_the_package(colours, tmp_path):
    examples = blocks(page("docs/python.md").split("## Your own")[1], "python|yaml")
    check_extending_examples(examples, colours, tmp_path)
