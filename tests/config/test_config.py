from pathlib import Path

import pytest

from tfscst import InputError
from tfscst.config.loading import dump_config, load_config, parse_overrides
from tfscst.config.preflight import check_order
from tfscst.config.settings import with_absolute_paths

REAL = {"data.path": "photos"}


@pytest.mark.parametrize("kind", ["fc", "att2in", "att2all", "updown"])
def test_each_decoder_has_an_hsg_config_that_the_demo_scales_down(kind):
    plain, guided = (load_config(name, REAL) for name in (kind, f"{kind}_hsg"))
    assert (guided.decoder.kind, guided.decoder.units) == (kind, 512)
    assert guided.stages["scst"].decay == plain.stages["scst"].decay
    objectives = [guided.stages[name].objective for name in guided.order]
    assert objectives == ["teacher", "transformation", "guided_xe", "guided_policy_gradient"]
    check_order(guided, guided.order, None)
    demo = load_config(f"{kind}_hsg")
    assert all(demo.stages[name].epochs < guided.stages[name].epochs for name in guided.order)


@pytest.mark.parametrize(
    ("before", "order", "message"),
    [
        ("plain", ["xe"], "'xe' needs a trained teacher"),
        (None, ["transformation", "teacher"], "'transformation' needs a trained teacher"),
        (None, ["teacher", "scst"], "'scst' would start from a teacher"),
        ("plain", ["teacher"], "'teacher' would start from a captioner"),
        ("student", ["xe", "teacher"], "'teacher' would start from a captioner"),
        ("teacher", ["xe"], "Put a transformation stage before it"),
    ],
)
def test_stages_out_of_order_are_refused(before, order, message):
    with pytest.raises(InputError, match=message):
        check_order(load_config("fc_hsg"), order, before)


def test_a_file_wins_over_its_parent_and_set_over_both(tmp_path):
    (tmp_path / "parent.yaml").write_text("extends: fc\nseed: 1\ndecoder: {units: 8}")
    (tmp_path / "child.yaml").write_text("extends: parent.yaml\nseed: 2\nlog_every: 3")
    overrides = parse_overrides(["log_every=4", "stages.xe.learning_rate=1e-3", "order=[xe]"])
    config = load_config(tmp_path / "child.yaml", REAL | overrides)
    assert (config.decoder.kind, config.decoder.units, config.seed) == ("fc", 8, 2)
    assert (config.log_every, config.order, config.stages["xe"].learning_rate) == (4, ["xe"], 1e-3)


def test_the_demo_overlay_covers_every_stage_and_yields_to_set(tmp_path):
    path = tmp_path / "mine.yaml"
    path.write_text("extends: fc\nstages: {more: {objective: xe, epochs: 99}}")
    config = load_config(path, {"decoder.units": 7})
    assert config.is_demo
    assert config.decoder.units == 7
    assert config.stages["more"].epochs == config.stages["xe"].epochs < 20
    assert not load_config(path, REAL).is_demo
    assert load_config(path, {"data.path": None}).is_demo


def test_naming_the_demo_overlay_as_a_config_says_how_to_run_the_demo():
    with pytest.raises(InputError, match="For the demo, name one such as att2all"):
        load_config("demo")


def test_a_resolved_config_reads_back_the_same_from_any_folder(tmp_path, monkeypatch):
    config = with_absolute_paths(load_config("att2all", REAL | {"init_from": "runs/a:xe"}))
    assert config.data.path == str(Path("photos").resolve())
    assert config.init_from == f"{Path('runs/a').resolve()}:xe"
    monkeypatch.chdir(tmp_path)
    Path("config.yaml").write_text(dump_config(config))
    assert with_absolute_paths(load_config("config.yaml")) == config


ALIASES = "a: &a [1, 1]\n" + "".join(
    f"{b}: &{b} [*{a}, *{a}, *{a}]\n"
    for a, b in zip("abcdefghijklmnopq", "bcdefghijklmnopqr", strict=True)
)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("extends: fc\ndecoder: {unit: 3}", r"bad.yaml: decoder.unit: .*Did you mean 'units'"),
        ("extends: fc\nstages: {xe: {epoch: 3}}", r"stages.xe.epoch: .*'epochs'"),
        ("extends: fc\nstages: {xee: {epochs: 3}}", r"stages.xee: .*Did you mean 'xe'"),
        ("extends: fc\ndecoder: {kind: att2al}", r"decoder.kind: .*'att2all'"),
        ("extends: fc\ndecoder: {units: many}", r"decoder.units: .*integer.*'many'"),
        ("extends: fc\ndecoder: {units: no}", r"decoder.units: .*true or false"),
        ("extend: fc", r"extend: .*Did you mean 'extends'"),
        ("extends: fc\nseed:\xa03\nlog_every: 1", r"line \d: .*no-break spaces"),
        ("extends: fc\ndecoder: {heads: 4}", r"decoder.heads: .*whose kind is aoa or transformer"),
        ("extends: transformer\ndecoder: {head: 4}", r"bad.yaml: decoder.head: .*'heads'"),
        ("extends: transformer\ndecoder: {units: 9}", r"bad.yaml: decoder: .*multiple of heads"),
        ("extends: fc\nstages: {xe: {schedule: cosin}}", r"stages.xe.schedule: .*'cosine'"),
        ("extends: fc\nstages: {scst: {label_smoothing: 0.1}}", r"whose objective is xe"),
        ("extends: fc\ndecoder: 3", r"decoder: this is a section"),
        ("extends: fc\nstages: {xe: {learning_rate: .nan}}", r"learning_rate: .*finite"),
        ("extends: fc_hsg\nstages: {xe: {guidance: -1}}", r"stages.xe.guidance: .*greater"),
        ("extends: fc_hsg\nstages: {teacher: {monitor: CIDEr}}", r"teacher.monitor: .*loss"),
        ("extends: fc\nstages: {xe: {guidance: 1}}", r"xe.guidance: .*objective is guided_xe"),
        ("extends: fc\norder: [xe, rl]", r"order names 'rl'"),
        ("extends: fc\ndecoder:\n\tunits: 3", r"bad.yaml, line 3: .*spaces, not tabs"),
        ("extends: fc\nseed: 1\nseed: 2", r"line 3: .*'seed' is repeated"),
        ("extends: att2al", r"extends: 'att2al' .*Did you mean 'att2all'"),
        ("extends: other.yaml", r"circle"),
        ("extends: fc\ndata: {encoding: polish}", r"data.encoding: .*such as cp1250"),
        ("a: &a [*a]", r"more than 50 deep"),
        ("extends: fc\ndata: {required: true}", r"--data PATH"),
        ("seed: !!timestamp x", r"not valid YAML"),
        ("", r"key: value"),
        (ALIASES, r"aliases"),
    ],
)
def test_a_bad_config_is_refused_with_its_place_and_cause(tmp_path, text, message):
    (tmp_path / "other.yaml").write_text("extends: bad.yaml")
    (tmp_path / "bad.yaml").write_text(text)
    with pytest.raises(InputError, match=message):
        load_config(tmp_path / "bad.yaml")


def test_a_bad_override_is_blamed_on_set():
    with pytest.raises(InputError, match="KEY=VALUE"):
        parse_overrides(["seed"])
    with pytest.raises(InputError, match=r"^--set: stages.xe.epochs: .*greater than or equal to 1"):
        load_config("fc", {"stages.xe.epochs": 0})


@pytest.mark.parametrize(
    ("settings", "reward", "metric"),
    [
        ([], {"cider": 1}, "CIDEr"),
        (["reward=rouge"], {"rouge": 1}, "ROUGE_L"),
        (["reward={bleu: 2}"], {"bleu": 2}, "Bleu_4"),
        (["reward.bleu=0.5"], {"cider": 1, "bleu": 0.5}, "reward"),
        (["reward.cider=0", "reward.meteor=1"], {"meteor": 1}, "METEOR"),
        (
            ["reward=bleu", "reward.my.own:score=2", "monitor=CIDEr"],
            {"bleu": 1, "my.own:score": 2},
            "CIDEr",
        ),
    ],
)
def test_a_reward_replaces_the_inherited_one_and_chooses_the_metric(settings, reward, metric):
    overrides = parse_overrides(f"stages.scst.{setting}" for setting in settings)
    stage = load_config("fc", REAL | overrides).stages["scst"]
    assert (stage.reward, stage.metric) == (reward, metric)


@pytest.mark.parametrize(
    ("stage", "message"),
    [
        ({"reward": "CIDEr"}, "reward: 'CIDEr' is not known. Did you mean 'cider'"),
        ({"reward": {"cider": 0}}, "no reward has a weight above 0"),
        ({"reward": {"cider": -1}}, "reward.cider: Input should be greater"),
        ({"baseline": "leave_one_out", "samples": 1}, "Set samples to 2"),
        ({"variance_batches": 1}, "needs two batches"),
    ],
)
def test_an_impossible_policy_gradient_stage_is_refused(stage, message):
    with pytest.raises(InputError, match=message):
        load_config("fc", REAL | {"stages.scst": stage})


def test_a_clones_path_names_the_shipped_config_unless_the_file_exists(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert load_config("configs/att2all.yaml") == load_config("att2all")
    Path("configs").mkdir()
    Path("configs/att2all.yaml").write_text("extends: att2all\nseed: 7\n")
    assert load_config("configs/att2all.yaml").seed == 7
