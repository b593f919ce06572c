"""The runs and reports of each study in docs/results.md."""

from pathlib import Path
from typing import NamedTuple


class Recipe(NamedTuple):
    """A way to train, whose runs are named RECIPE-SEED."""

    config: str
    settings: tuple[str, ...] = ()
    """Values of `--set`."""
    seeds: int = 3
    parent: str | None = None
    """The recipe whose run it branches from, since their first stages are the same. If that recipe
    has only one seed, all of this one's seeds branch from it."""
    shared: str = "xe"
    """The last of those stages."""


class Study(NamedTuple):
    recipes: dict[str, Recipe]
    """Parents come well before their branches, so that few jobs have to wait."""
    comparisons: dict[str, str]
    """Each is a list of RECIPE or RECIPE:STAGE. Differences are from the first."""
    evaluations: dict[str, str]
    """Each holds the arguments of `tfscst evaluate`."""


def papers() -> Study:
    """The papers' claims, by the recipes of configs/flickr8k/."""

    def shipped(names: str, seeds: int, *branch: str) -> dict[str, Recipe]:
        return {name: Recipe(f"flickr8k/{name}", (), seeds, *branch) for name in names.split()}

    recipes = (
        shipped("scst hsg one_caption", 3)
        | shipped("updown att2all att2in", 1)
        | shipped("reinforce learned leave_one_out", 3, "scst")
        | shipped("hsg_control", 3, "hsg", "transformation")
        | shipped("bleu rouge no_eos", 1, "scst")
    )
    comparisons = {
        "baselines": "scst:scst scst:xe reinforce learned leave_one_out",
        "rewards": "scst:xe scst:scst bleu rouge no_eos",
        "hsg": "hsg_control:scst hsg_control:xe hsg scst",
        "one_caption": "one_caption:xe one_caption:scst",
        "decoders": "att2in:scst att2in:xe att2all updown scst",
    }
    ensemble = "scst-0 --ensemble scst-1 --ensemble scst-2"
    evaluations = {"ensemble_xe": f"{ensemble} --stage xe", "ensemble_scst": ensemble} | {
        f"beam_{stage}": f"att2all-0 --stage {stage} --beam auto" for stage in ("xe", "scst")
    }
    return Study(recipes, comparisons, evaluations)


def baselines() -> Study:
    """Three baselines at two temperatures, and GRPO and PPO, with an attention decoder."""
    config = str(Path(__file__).with_name("baselines.yaml").absolute())

    def branch(seeds: int, **settings: object) -> Recipe:
        values = tuple(f"stages.scst.{key}={value}" for key, value in settings.items())
        return Recipe(config, values, seeds, "xe")

    recipes = {"xe": Recipe(config, ("order=[xe]",))}
    for temperature in (1, 0.6):
        for name in ("none", "greedy", "leave_one_out"):
            recipes[f"{name}_at_{temperature}"] = branch(3, baseline=name, temperature=temperature)
    recipes |= {"grpo": branch(1, scale_advantage=True), "ppo": branch(1, updates=2)}
    return Study(recipes, {"baselines": " ".join(recipes)}, {})


def guidance() -> Study:
    """HSG with a large λ, against the same student with λ = 0."""
    config = str(Path(__file__).with_name("guidance.yaml").absolute())

    def student(in_xe: float, in_policy_gradient: float) -> Recipe:
        settings = f"stages.xe.guidance={in_xe}", f"stages.scst.guidance={in_policy_gradient}"
        return Recipe(config, settings, 3, "teacher", "transformation")

    recipes = {
        "teacher": Recipe(config, ("order=[teacher, transformation]",), 1),
        "control": student(0, 0),
        "guided": student(0.03, 0.01),
        "guided_xe_only": student(0.03, 0)._replace(parent="guided", shared="xe"),
    }
    comparisons = {"xe": "control:xe guided:xe", "scst": "control:scst guided:scst guided_xe_only"}
    return Study(recipes, comparisons, {})


def decoders() -> Study:
    """`small`'s XE stage with other decoders, and with features at their full scale."""
    changes = {
        "att2all": (),
        "full_scale": ("decoder.feature_scale=1",),
        "att2in": ("decoder.kind=att2in",),
        "updown": ("decoder.kind=updown",),
    }
    xe = ("order=[xe]", "stages.xe.monitor=auto", "stages.xe.patience=4")
    recipes = {name: Recipe("small", (*xe, *change)) for name, change in changes.items()}
    return Study(recipes, {"decoders": " ".join(recipes)}, {})


STUDIES = {plan.__name__: plan() for plan in (papers, baselines, guidance, decoders)}
