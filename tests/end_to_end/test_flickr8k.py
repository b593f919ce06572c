"""The plan of `make flickr8k`, which itself takes hours."""

import subprocess
import sys
from pathlib import Path

import pytest
from manual_examples import tfscst_commands

from tfscst.config.loading import load_config, parse_overrides, shipped_names
from tfscst.config.order import check_order

SCRIPT = Path(__file__).parents[2] / "benchmarks/flickr8k.py"


@pytest.fixture(scope="module")
def plan():
    printed = subprocess.check_output(
        [sys.executable, SCRIPT, "--data=photos", "--dry-run"], text=True
    )
    return tfscst_commands([printed])


@pytest.fixture(scope="module")
def runs(plan):
    """The recipe and the `--set` values of each run, in order."""
    fits = (arguments[1:] for arguments in plan if arguments[0] == "fit")
    return {
        run_dir.removeprefix("--run-dir="): (
            recipe,
            [text.removeprefix("--set=") for text in settings],
        )
        for recipe, _, run_dir, *settings in fits
    }


def config_of(recipe, *settings):
    return load_config(recipe, {"data.path": "photos"} | parse_overrides(settings))


def test_every_recipe_is_trained_and_reported(plan, runs):
    assert {recipe for recipe, _ in runs.values()} == {
        name for name in shipped_names() if "8k/" in name
    }
    reports = (arguments for arguments in plan if arguments[0] != "fit")
    assert set(runs) <= {word.partition(":")[0] for arguments in reports for word in arguments}


def test_a_branch_trains_what_its_recipe_would_alone(runs):
    configs = {name: config_of(recipe, *settings) for name, (recipe, settings) in runs.items()}
    branches = {name: config for name, config in configs.items() if config.init_from}
    assert branches
    for name, branch in branches.items():
        parent, _, shared = branch.init_from.partition(":")
        alone, trunk = config_of(runs[name][0], f"seed={branch.seed}"), configs[parent]
        check_order(alone, alone.order, None)
        inherited = trunk.order[: trunk.order.index(shared) + 1]
        assert inherited + branch.order == alone.order
        assert all(alone.stages[stage] == trunk.stages[stage] for stage in inherited)
        assert alone.model_dump(exclude={"stages"}) == trunk.model_dump(exclude={"stages"})
        assert alone.stages != trunk.stages
        assert list(runs).index(parent) < list(runs).index(name)
