"""Trains the recipes of configs/flickr8k/, and builds the tables and figures of docs/results.md.

Stop it whenever you like: finished runs are kept, and the others resume.
"""

import argparse
import os
import shlex
import subprocess
import sys
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from tfscst.config.loading import load_config


class Recipe(NamedTuple):
    seeds: int
    parent: str | None = None
    """The recipe whose run it branches from, since their first stages are the same."""
    shared: str = "xe"
    """The last of those stages."""


# Parents come well before their branches, so that few jobs have to wait.
RECIPES = {
    "scst": Recipe(3),
    "hsg": Recipe(3),
    "one_caption": Recipe(3),
    **dict.fromkeys(("updown", "att2all", "att2in"), Recipe(1)),
    **dict.fromkeys(("reinforce", "learned", "leave_one_out"), Recipe(3, "scst")),
    "hsg_control": Recipe(3, "hsg", "transformation"),
    **dict.fromkeys(("bleu", "rouge", "no_eos"), Recipe(1, "scst")),
    "best": Recipe(1),
}
# Each is a list of RECIPE or RECIPE:STAGE. Differences are from the first.
COMPARISONS = {
    "baselines": "scst:scst scst:xe reinforce learned leave_one_out",
    "rewards": "scst:xe scst:scst bleu rouge no_eos",
    "hsg": "hsg_control:scst hsg_control:xe hsg scst",
    "one_caption": "one_caption:xe one_caption:scst",
    "decoders": "att2in:scst att2in:xe att2all updown scst",
}
ENSEMBLE = "--ensemble scst-1 --ensemble scst-2"
EVALUATIONS = {
    "ensemble_xe": f"scst-0 {ENSEMBLE} --stage xe",
    "ensemble_scst": f"scst-0 {ENSEMBLE}",
    **{f"beam_{stage}": f"att2all-0 --stage {stage} --beam auto" for stage in ("xe", "scst")},
    "best": "best-0",
}


def fit_arguments(name: str, seed: int, data: Path) -> list[str]:
    config, (_, parent, shared) = f"flickr8k/{name}", RECIPES[name]
    settings = [f"seed={seed}"]
    if parent:
        order = load_config(config, {"data.path": data}).order
        rest = ", ".join(order[order.index(shared) + 1 :])
        settings += [f"init_from={parent}-{seed}:{shared}", f"order=[{rest}]"]
    return ["fit", config, f"--data={data}", f"--run-dir={name}-{seed}"] + [
        f"--set={setting}" for setting in settings
    ]


def tfscst(folder: Path, *arguments: str) -> str:
    """Runs a command in `folder`, so that reports give the runs short names."""
    command = [sys.executable, "-m", "tfscst", *arguments]
    return subprocess.run(command, cwd=folder, stdout=subprocess.PIPE, text=True, check=True).stdout


def train(names: list[str], data: Path, folder: Path, jobs: int) -> None:
    started: dict[tuple[str | None, int], Future[None]] = {}

    def fit(name: str, seed: int) -> None:
        if parent := started.get((RECIPES[name].parent, seed)):
            parent.result()
        tfscst(folder, *fit_arguments(name, seed, data))

    places = iter(range(jobs))
    pool = ThreadPoolExecutor(jobs, initializer=lambda: _take_cores(next(places), jobs))
    try:
        for name in names:
            for seed in range(RECIPES[name].seeds):
                started[name, seed] = pool.submit(fit, name, seed)
        for run in started.values():
            run.result()
    finally:
        pool.shutdown(cancel_futures=True)


def _take_cores(place: int, jobs: int) -> None:
    """Small models run faster with cores to themselves. A thread's processes inherit its cores."""
    if sys.platform == "linux" and len(cores := sorted(os.sched_getaffinity(0))) >= jobs:
        os.sched_setaffinity(0, cores[place::jobs])


def members(listed: str) -> list[str]:
    """Turns each RECIPE or RECIPE:STAGE into its runs."""
    parts = (entry.partition(":") for entry in listed.split())
    return [
        f"{name}-{seed}{colon}{stage}"
        for name, colon, stage in parts
        for seed in range(RECIPES[name].seeds)
    ]


def report_commands() -> dict[str, list[str]]:
    """Returns the arguments of the command behind each report."""
    commands = {name: ["evaluate", *line.split()] for name, line in EVALUATIONS.items()}
    for name, listed in COMPARISONS.items():
        runs = members(listed)
        commands[name] = ["compare", *runs, f"--against={runs[0]}", f"--figure=reports/{name}.svg"]
    return commands


def report(folder: Path) -> None:
    (reports := folder / "reports").mkdir(exist_ok=True)
    for name, arguments in report_commands().items():
        (reports / f"{name}.txt").write_text(text := tfscst(folder, *arguments), "utf-8")
        print(f"== {reports / name}.txt\n{text}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="Flickr8k's folder")
    parser.add_argument("--runs", type=Path, default="runs/flickr8k", help="where the runs go")
    parser.add_argument("--jobs", type=int, default=1, help="runs that train side by side")
    parser.add_argument("--dry-run", action="store_true", help="print the commands, and run none")
    options = parser.parse_args()
    data, folder = options.data.absolute(), options.runs
    if options.dry_run:
        runs = [(name, seed) for name, recipe in RECIPES.items() for seed in range(recipe.seeds)]
        for arguments in [
            *(fit_arguments(*run, data) for run in runs),
            *report_commands().values(),
        ]:
            print(shlex.join(["tfscst", *arguments]))
        return
    folder.mkdir(parents=True, exist_ok=True)
    try:
        # The largest model comes first and alone, so that extraction has every core too.
        train(["best"], data, folder, jobs=1)
        train(
            [recipe for recipe in RECIPES if recipe != "best"], data, folder, max(1, options.jobs)
        )
        report(folder)
    except subprocess.CalledProcessError as error:  # the command has said why
        sys.exit(error.returncode)
    except KeyboardInterrupt:
        sys.exit(130)


if __name__ == "__main__":
    main()
