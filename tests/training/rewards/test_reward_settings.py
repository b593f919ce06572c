"""The terms of a stage's `reward`, as a config gives and stores them."""

import pytest

from tfscst import InputError
from tfscst.config.loading import dump_config, load_config, parse_overrides
from tfscst.config.settings import Config


def config_with(*settings):
    overrides = parse_overrides(f"stages.scst.{setting}" for setting in settings)
    return load_config("fc", {"data.path": "."} | overrides)


@pytest.mark.parametrize(
    ("settings", "stored", "signed"),
    [
        (["reward={cider: {weight: 2}}"], {"cider": 2}, "2*cider"),
        (["reward={'cider.own:score': 1}"], {"cider.own:score": 1}, "cider.own:score"),
        (["reward.cider.weight=0", "reward.bleu=1"], {"bleu": 1}, "bleu"),
        (
            ["reward=bleu", "reward.bleu.smoothing=true", "reward.bleu.eos=false"],
            {"bleu": {"weight": 1, "smoothing": True, "eos": False}},
            "bleu-smoothed(eos=False)",
        ),
        (
            ["reward={'my.own:Score': {weight: 0.5, a: 1}}", "reward.my.own:Score.b=[x]"],
            {"my.own:Score": {"weight": 0.5, "a": 1, "b": ["x"]}},
            "0.5*my.own:Score(a=1,b=['x'])",
        ),
    ],
)
def test_a_term_is_stored_as_a_weight_unless_it_has_options(settings, stored, signed, tmp_path):
    config = config_with(*settings)
    assert config.model_dump()["stages"]["scst"]["reward"] == stored
    assert config.stages["scst"].describe_training()[0] == signed
    (tmp_path / "config.yaml").write_text(dump_config(config))
    assert load_config(tmp_path / "config.yaml") == config
    assert Config.model_validate_json(config.model_dump_json()) == config


@pytest.mark.parametrize(
    ("reward", "message"),
    [
        ("{cider: {weight: -1}}", "reward.cider.weight: Input should be greater"),
        ("{cider: {weight: 0, eos: true}}", "no reward has a weight above 0"),
        ("{cider: .inf}", "reward.cider: Input should be a finite number"),
        ("{cider: true}", "reward.cider: Input should be a number"),
        ("{cider: [1]}", "reward.cider: Input should be a valid number"),
        ("{'my:Score': {since: 2020-01-01}}", "reward.my:Score.since: .*JSON"),
        ("{'my:Score': {limit: .inf}}", "reward.my:Score.limit.*finite"),
    ],
)
def test_an_impossible_term_is_refused(reward, message):
    with pytest.raises(InputError, match=message):
        config_with(f"reward={reward}")
