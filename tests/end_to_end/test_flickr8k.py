"""The plan of `make flickr8k`, which itself takes hours."""

import runpy
from pathlib import Path

import pytest

from tfscst.config.loading import load_config, parse_overrides, shipped_names
from tfscst.config.order import check_order

PLAN = runpy.run_path(Path(__file__).parents[2] / "benchmarks/flickr8k.py")
RECIPES = PLAN["RECIPES"]


def config_of(name, *settings):
    return load_config(f"flickr8k/{name}", {"data.path": "photos"} | parse_overrides(settings))


def test_every_recipe_is_trained_and_reported():
    assert {f"flickr8k/{it}" for it in RECIPES} == {it for it in shipped_names() if "8k/" in it}
    compared = PLAN["members"](" ".join(PLAN["COMPARISONS"].values()))
    evaluated = [it.split()[0] for it in PLAN["EVALUATIONS"].values()]
    reported = {it.partition(":")[0] for it in compared + evaluated}
    assert reported == set(PLAN["members"](" ".join(RECIPES)))


@pytest.mark.parametrize("name", [name for name, it in RECIPES.items() if it.parent])
def test_a_branch_trains_what_its_recipe_would_alone(name):
    seeds, parent, shared = RECIPES[name]
    alone, trunk = config_of(name), config_of(parent)
    check_order(alone, alone.order, None)
    given = PLAN["fit_arguments"](name, seeds - 1, Path("photos"))
    branch = config_of(name, *(it[len("--set=") :] for it in given if it.startswith("--set=")))

    inherited = trunk.order[: trunk.order.index(shared) + 1]
    assert inherited + branch.order == alone.order
    assert all(alone.stages[it] == trunk.stages[it] for it in inherited)
    assert alone.model_dump(exclude={"stages"}) == trunk.model_dump(exclude={"stages"})
    assert alone.stages != trunk.stages
    assert branch.init_from == f"{parent}-{branch.seed}:{shared}"
    assert branch.seed < RECIPES[parent].seeds
    assert list(RECIPES).index(parent) < list(RECIPES).index(name)
