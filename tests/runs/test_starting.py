"""The model that a new run takes from `init_from`, and the configs among which `auto` chooses."""

import shutil

import pytest
from made_up_runs import write_run

from tfscst import InputError
from tfscst.config.loading import dump_config, load_config, shipped_folder
from tfscst.runs.resuming import find_origin
from tfscst.runs.starting import starting_configs

DATA = {"data.path": "birds"}
NETWORK = {"encoder.preset": "builtin:random", "encoder.grid": 3, "encoder.image_size": 48}


@pytest.fixture
def parent(tmp_path):
    def write(name, overrides):
        config = load_config(name, DATA | overrides)
        (write_run(tmp_path / "parent") / "config.yaml").write_text(dump_config(config))
        return config, DATA | {"init_from": str(tmp_path / "parent")}

    return write


def models(overrides, source="auto"):
    return [config.photo_model.split("/")[-1][:9] for config in starting_configs(source, overrides)]


def test_auto_offers_the_models_that_the_users_settings_apply_to(tmp_path):
    assert models(DATA) == ["siglip2-b", "dinov2-sm", "SmolVLM-5", "SmolVLM-2"]
    assert models(DATA | {"decoder.units": 64}) == ["siglip2-b", "dinov2-sm"]
    assert models(DATA | {"decoder.lora_rank": 4}) == ["SmolVLM-5", "SmolVLM-2"]
    assert models({}) == ["builtin:s"]  # the demo
    assert models(DATA, "small") == ["dinov2-sm"]
    with pytest.raises(InputError, match="Did you mean 'seed'"):
        models(DATA | {"sed": 1})

    shutil.copytree(shipped_folder(), tmp_path / "configs")  # as in a clone, beside a wheel
    (tmp_path / "mine.yaml").write_text("extends: configs/auto.yaml\nstages: {xe: {epochs: 7}}")
    configs = starting_configs(tmp_path / "mine.yaml", DATA)
    assert [config.stages["xe"].epochs for config in configs] == [7, 7, 7, 7]


@pytest.mark.parametrize("child", ["auto", "att2all", "transformer", "pretrained"])
@pytest.mark.parametrize(
    ("name", "own"),
    [("small", NETWORK), ("transformer", NETWORK), ("pretrained", {"decoder.prompt": "Say"})],
)
def test_any_shipped_config_fine_tunes_any_model(parent, child, name, own):
    stored, overrides = parent(name, own)
    (config,) = starting_configs(child, overrides)
    assert find_origin(config)
    free = {"dropout", "max_length"}
    assert config.decoder.model_dump(exclude=free) == stored.decoder.model_dump(exclude=free)
    assert config.photo_model == stored.photo_model
    if name == "pretrained":
        assert config.stages == stored.stages
    else:
        suiting = child if child in ("att2all", "transformer") else "small"
        assert config.stages == load_config(suiting, DATA).stages


def test_a_model_that_the_user_names_is_not_replaced(parent, tmp_path):
    _, overrides = parent("small", NETWORK)
    (tmp_path / "mine.yaml").write_text("extends: small\ndecoder: {units: 8}")
    for source, more in ((tmp_path / "mine.yaml", {}), ("small", {"decoder.units": 8})):
        (config,) = starting_configs(source, overrides | more)
        with pytest.raises(InputError, match=r"model: decoder.units is 256 there and 8 here\."):
            find_origin(config)


def test_a_runs_own_config_outlives_a_change_of_its_parent(parent, tmp_path):
    _, overrides = parent("small", NETWORK)
    (tmp_path / "own.yaml").write_text(dump_config(*starting_configs("auto", overrides)))
    before = starting_configs(tmp_path / "own.yaml", {})
    parent("pretrained", {})
    assert starting_configs(tmp_path / "own.yaml", {}) == before
