"""Programs that were written against a release: its manual's examples, and its Keras weights."""

import numpy as np
import pytest
from manual_examples import (
    check_extending_examples,
    check_keras_examples,
    check_life_cycle_example,
    tfscst_commands,
)
from small_data import read

import tfscst
from tfscst.config.loading import load_config


def examples(release, page, *languages):
    return [text for language, text in read(release / "manual.json")[page] if language in languages]


@pytest.mark.slow
@pytest.mark.usefixtures("readers_folder")
def test_the_python_examples_run(last_release, trained):
    life_cycle, *keras_level = examples(last_release, "python.md", "python")
    check_life_cycle_example(life_cycle, trained)
    check_keras_examples(keras_level)


@pytest.mark.slow
def test_the_example_decoder_and_reward_train(last_release, colours, tmp_path):
    check_extending_examples(
        examples(last_release, "extending.md", "python", "yaml"), colours, tmp_path
    )


@pytest.mark.slow
def test_the_commands_run(last_release, run_manual_commands):
    pages = read(last_release / "manual.json")
    run_manual_commands(
        tfscst_commands(text for page in pages for text in examples(last_release, page, "sh"))
    )


def test_the_example_config_is_read(last_release, tmp_path):
    (example,) = examples(last_release, "configuration.md", "yaml")
    (tmp_path / "mine.yaml").write_text(example)
    assert load_config(tmp_path / "mine.yaml", {"data.path": "."}).stages["xe"].patience == 3


@pytest.mark.parametrize("name", ["att2all", "updown_student", "fc_teacher", "own"])
def test_weights_that_keras_saved_load(release, name, monkeypatch):
    monkeypatch.syspath_prepend(release)
    monkeypatch.setattr("sys.dont_write_bytecode", True)
    from released_decoder import Stacked

    sizes = (7, 3, 4, 2, 0.5)
    decoder = {
        "att2all": lambda: tfscst.Att2all(*sizes),
        "updown_student": lambda: tfscst.as_student(tfscst.UpDown(*sizes)),
        "fc_teacher": lambda: tfscst.as_teacher(tfscst.FC(*sizes)),
        "own": lambda: Stacked(*sizes),
    }[name]()
    decoder.load_weights(release / f"keras/{name}.weights.h5")
    stored = np.load(release / "keras/searched.npz")
    batch = {key: stored[key] for key in ("mean", "regions", "references")}
    _, scores = tfscst.beam_search(decoder, batch, 2, 4)
    np.testing.assert_allclose(scores, stored[name], atol=1e-4)
