"""The four stages of HSG as one run."""

import re
import shutil

import numpy as np
import pytest
import tensorflow as tf
from safetensors.numpy import load_file
from small_data import TINY_HSG, last_weights, read, records
from tiny_models import (
    as_tensors,
    caption_log_probability,
    plain_logits,
    plain_state_losses,
    plain_steps,
)

from tfscst import FC, CaptionEstimator, CiderD, InputError, as_student, as_teacher
from tfscst.config.decoders import DecoderSettings
from tfscst.data.datasets import load_dataset
from tfscst.models.model import Model
from tfscst.models.registry import open_family
from tfscst.models.weights import assign, named_weights
from tfscst.runs.folder import RunFolder
from tfscst.runs.state import StageResult
from tfscst.text.vocabulary import EOS, PAD, UNKNOWN, Vocabulary
from tfscst.training import frozen_teacher
from tfscst.training.corpus import Corpus
from tfscst.training.frozen_teacher import FrozenTeacher
from tfscst.training.validation import Previewer

pytestmark = pytest.mark.slow
STAGES = ["teacher", "transformation", "xe", "scst"]


def fit(run_dir, data, **changes):
    return CaptionEstimator("fc_hsg", run_dir, overrides=TINY_HSG | changes).fit(data)


def test_each_stage_logs_its_own_signal(guided):
    training = {record["stage"]: record for record in records(guided, "train")}
    assert list(training) == STAGES
    assert training["xe"]["loss"] > training["xe"]["word_loss"] + 0.3 * training["xe"]["state_loss"]
    assert {"state_loss", "state_penalty", "length", "reward"} < set(training["scst"])
    assert 0 < training["scst"]["state_share"] < 1

    results = RunFolder(guided).results()
    for name in STAGES[:2]:
        losses = [
            record["loss"] for record in records(guided, "validation") if record["stage"] == name
        ]
        assert results[name].best_scores["loss"] == min(losses) < losses[0]
        assert "CIDEr" not in results[name].best_scores
    assert {path.name.split("-")[0] for path in guided.glob("previews/*")} == {"xe", "scst"}


def test_a_loss_that_ends_above_its_start_is_flagged():
    result = StageResult(monitor="loss", start_scores={"loss": 2.0})
    result.add_epoch(1, {"loss": 3.0})
    assert result.ends_below_its_start
    result.add_epoch(2, {"loss": 1.0})
    assert (result.best_epoch, result.ends_below_its_start) == (2, False)


def test_hsg_in_run_format_1(guided):
    """These names are stored in users' runs. Changing one needs a new format and a migration."""
    teacher, estimate, student = (
        load_file(guided / f"weights/{stage}.safetensors") for stage in (*STAGES[:2], "scst")
    )
    lstm = ("from_hidden.kernel", "from_input.bias", "from_input.kernel")
    encoder = ["embedding.table", "to_key.kernel"]
    encoder += [f"{layer}_lstm.{part}" for layer in ("word", "caption") for part in lstm]
    network = [f"{layer}.{part}" for layer in ("first", "second") for part in ("bias", "kernel")]
    assert set(teacher) - set(student) == {f"initial_state.{part}" for part in encoder}
    assert set(student) - set(teacher) == {f"initial_state.{part}" for part in network}
    assert teacher["initial_state.embedding.table"].shape[1] == 300
    assert teacher["standardize_regions.centre"].any()
    for name in set(teacher) & set(student):
        np.testing.assert_array_equal(estimate[name], teacher[name])
    stages = read(guided / "results.json")["stages"].values()
    assert [stage["role"] for stage in stages] == ["teacher", "student", "student", "student"]
    assert [stage["can_caption"] for stage in stages] == [False, False, True, True]


@pytest.fixture(scope="module")
def stored(guided, tmp_path_factory):
    """The run's corpus, and a function that loads a stage's best weights."""
    run = RunFolder(guided)
    config, vocabulary = run.config(), Vocabulary(run.words())
    dataset = load_dataset(config.data, None)

    def load(stage):
        role = as_teacher if stage == "teacher" else as_student
        decoder = role(FC(len(vocabulary), run.metadata().feature_size, units=16))
        assign(named_weights(decoder), load_file(run.weights_file(stage)))
        return decoder

    return Corpus.load(dataset, Model(open_family(config), run.words())), load


def whole(split):
    images = range(len(split))
    batch = split.features.read(images, with_regions=True)
    return as_tensors(batch | {"references": split.references.padded(images)})


def test_fit_guides_each_image_towards_its_own_state(
    guided, stored, colours, tmp_path, monkeypatch
):
    """At a rate of almost 0, the logged loss is that of the weights that the stage starts from."""
    monkeypatch.setattr(frozen_teacher, "_CAPTIONS_A_BATCH", 12)  # several uneven batches
    still = {"epochs": 1, "batch_size": 19, "learning_rate": 1e-12}
    changes = {"init_from": f"{guided}:transformation", "stages.transformation": still}
    fit(tmp_path, colours, order=["transformation"], **changes)

    corpus, load = stored
    student, teacher = load("transformation"), load("teacher")
    for kind, batch in {
        "train": whole(corpus.training),
        "validation": whole(corpus.validation),
    }.items():
        ours, theirs = (model.initial_hidden(batch).numpy() for model in (student, teacher))
        right, mixed_up = (
            np.sum((ours - other) ** 2, axis=2).mean() for other in (theirs, theirs[::-1])
        )
        assert records(tmp_path, kind)[0]["loss"] == pytest.approx(right, rel=1e-4)
        assert mixed_up > 1.01 * right


def test_previews_and_validation_hold_what_the_stored_models_compute(guided, stored):
    run, (corpus, load) = RunFolder(guided), stored
    config, vocabulary, result = run.config(), corpus.tokenizer, run.results()["scst"]
    student, teacher = load("scst"), load("teacher")
    batch = whole(corpus.validation)

    targets = batch["references"].numpy().transpose(2, 0, 1)
    targets[targets >= len(vocabulary)] = UNKNOWN

    def loss(decoder, batch):
        log_p = caption_log_probability(plain_logits(decoder, batch, targets), targets)
        return pytest.approx(-np.sum(log_p) / np.sum(targets != PAD), rel=1e-5)

    assert result.best_scores["loss"] == loss(student, batch)
    state_loss = np.sum(plain_state_losses(student, teacher, batch, targets))
    states = np.sum(targets != PAD) + np.sum(targets[0] != PAD)
    assert result.best_scores["state_loss"] == pytest.approx(state_loss / states, rel=1e-4)
    others = [3, 2, 5, 1, 0, 4]  # at random, since neighbours in a sorted file are alike
    shuffled = batch | {"teacher_state": teacher.initial_hidden(batch).numpy()[others, 0]}
    of_teacher = run.results()["teacher"].best_scores
    assert of_teacher == {"loss": loss(teacher, batch), "loss_shuffled": loss(teacher, shuffled)}
    assert of_teacher["loss"] < of_teacher["loss_shuffled"]

    short = config.model_copy(update={"decoder": DecoderSettings(max_length=2)})
    previewer = Previewer(student, FrozenTeacher(teacher, corpus), corpus, short, list(range(6)))
    cut_off = previewer.previews(0, CiderD(corpus.training.references))
    assert any(len(preview["sample"]["state_losses"]) == 2 for preview in cut_off)
    for image, preview in [
        *enumerate(run.previews("scst", result.best_epoch)),
        *enumerate(cut_off),
    ]:
        for shown in (preview["greedy"], preview["sample"]):
            ids = [vocabulary.ids[word] for word in shown["caption"].split()]
            words = np.tile(np.array([*ids, EOS])[:, None, None], (1, 6, 1))
            ours, theirs = (
                tf.stack([step.hidden[image, 0] for step in plain_steps(model, batch, words)])
                for model in (student, teacher)
            )
            after_each_word = np.sum((ours - theirs) ** 2, axis=1)[1:]
            np.testing.assert_allclose(shown["state_losses"], after_each_word, atol=1e-4)


def test_the_student_captions_and_is_scored_without_its_teacher(
    guided, colours, tmp_path, cli, monkeypatch
):
    monkeypatch.setenv("PATH", "")
    run = RunFolder(shutil.copytree(guided, tmp_path / "run"))
    shutil.rmtree(run.checkpoints)
    run.weights_file("teacher").unlink()
    stage, estimator = run.captioning_stage(None), CaptionEstimator.load(run.path)
    result = run.results()[stage]
    assert estimator.evaluate()["CIDEr"] == pytest.approx(result.best_scores["CIDEr"])
    previews = run.previews(stage, result.best_epoch)
    written = estimator.predict([preview["photo"] for preview in previews])
    assert [entry["caption"] for entry in written] == [
        entry["greedy"]["caption"] for entry in previews
    ]

    for stage in STAGES[:2]:
        status, _, errors = cli("evaluate", run.path, "--stage", stage)
        assert status == 2
        assert "cannot caption. Choose xe or scst" in errors
    run.write_results({"teacher": run.results()["teacher"]})
    with pytest.raises(InputError, match="Train the stages that follow"):
        estimator.predict(colours / "images")


def test_the_report_gives_no_caption_scores_for_the_teacher(guided, tmp_path, cli):
    run = RunFolder(shutil.copytree(guided, tmp_path / "run"))
    status, output, _ = cli("fit", run.config_file, "--run-dir", run.path)
    assert status == 0
    assert re.search(r"reference +\w.*\n +xe +\w.*\n +scst +\w", output)
    cells = {line.split()[0]: len(line.split()) for line in output.splitlines() if "/" in line}
    assert [cells[name] for name in STAGES] == [4, 4, 9, 9]


@pytest.mark.soak
def test_a_teacher_serves_other_runs_and_they_outlive_it(guided, colours, tmp_path):
    first = shutil.copytree(guided, tmp_path / "first")
    second, third = tmp_path / "second", tmp_path / "third"
    reuse = {"init_from": f"{first}:teacher"}
    fit(second, colours, **reuse, order=["transformation"])
    shutil.rmtree(first)
    fit(second, colours, **reuse, order=["transformation", "xe"])
    fit(third, colours, init_from=str(second), order=["scst"])
    assert last_weights(third) == last_weights(guided)
