"""The plans of `make study`, which itself takes hours."""

import functools
import subprocess
import sys
from pathlib import Path

import pytest
from manual_examples import tfscst_commands

from tfscst.config.loading import load_config, parse_overrides, shipped_names
from tfscst.config.preflight import check_order

SCRIPT = Path(__file__).parents[2] / "benchmarks/studies/run.py"


@functools.cache
def plan_of(study):
    command = [sys.executable, SCRIPT, study, "--data=photos", "--set=log_every=7", "--dry-run"]
    return tfscst_commands([subprocess.check_output(command, text=True)])


def runs_of(study):
    """Returns the config's name and the `--set` values of each run, in order."""
    fits = (arguments[1:] for arguments in plan_of(study) if arguments[0] == "fit")
    return {
        run_dir.removeprefix("--run-dir="): (name, [text.removeprefix("--set=") for text in sets])
        for name, _, run_dir, *sets in fits
    }


def config_of(name, settings):
    return load_config(name, {"data.path": "photos"} | parse_overrides(settings))


def test_the_papers_study_trains_every_flickr8k_recipe_but_the_best():
    shipped = {name for name in shipped_names() if name.startswith("flickr8k/")}
    assert {name for name, _ in runs_of("papers").values()} == shipped - {"flickr8k/best"}


@pytest.mark.parametrize("study", ["papers", "baselines", "guidance", "decoders"])
def test_every_run_is_different_and_is_reported_or_branched_from(study):
    configs = {run: config_of(*recipe) for run, recipe in runs_of(study).items()}
    assert len({config.model_dump_json() for config in configs.values()}) == len(configs)
    assert {config.log_every for config in configs.values()} == {7}
    used = [word for arguments in plan_of(study) if arguments[0] != "fit" for word in arguments]
    used += [config.init_from for config in configs.values() if config.init_from]
    assert set(configs) <= {word.partition(":")[0] for word in used}


@pytest.mark.parametrize("study", ["papers", "baselines", "guidance"])
def test_a_branch_trains_what_its_recipe_would_alone(study):
    runs = runs_of(study)
    configs = {run: config_of(*recipe) for run, recipe in runs.items()}
    branches = {run: config for run, config in configs.items() if config.init_from}
    assert branches

    def unbranched(run):
        name, settings = runs[run]
        own = [text for text in settings if not text.startswith(("init_from=", "order="))]
        return config_of(name, own) if run in branches else configs[run]

    for run, branch in branches.items():
        parent, _, shared = branch.init_from.partition(":")
        alone, trunk = unbranched(run), unbranched(parent)
        check_order(alone, alone.order, None)
        inherited = trunk.order[: trunk.order.index(shared) + 1]
        assert inherited + branch.order == alone.order
        assert all(alone.stages[stage] == trunk.stages[stage] for stage in inherited)
        free = {"stages", "order", "seed"}
        assert alone.model_dump(exclude=free) == trunk.model_dump(exclude=free)
        assert trunk.seed == branch.seed or study == "guidance"  # whose students share a teacher
        assert list(runs).index(parent) < list(runs).index(run)
