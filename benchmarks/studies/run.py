"""Trains the runs of a study in docs/results.md, and writes its tables and figures.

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

from plans import STUDIES, Study

from tfscst.config.loading import load_config


class Fit(NamedTuple):
    arguments: list[str]
    parent: str | None
    """The run that must finish first."""


def fit_commands(study: Study, data: Path, shared_settings: list[str]) -> dict[str, Fit]:
    """Returns the command that trains each run, by the run's name."""
    fits = {}
    for name, recipe in study.recipes.items():
        for seed in range(recipe.seeds):
            settings, parent = [*recipe.settings, *shared_settings, f"seed={seed}"], None
            if recipe.parent:
                parent = f"{recipe.parent}-{seed % study.recipes[recipe.parent].seeds}"
                order = load_config(recipe.config, {"data.path": data}).order
                rest = ", ".join(order[order.index(recipe.shared) + 1 :])
                settings += [f"init_from={parent}:{recipe.shared}", f"order=[{rest}]"]
            arguments = ["fit", recipe.config, f"--data={data}", f"--run-dir={name}-{seed}"]
            arguments += [f"--set={setting}" for setting in settings]
            fits[f"{name}-{seed}"] = Fit(arguments, parent)
    return fits


def report_commands(study: Study) -> dict[str, list[str]]:
    """Returns the arguments of the command behind each report, by the report's name."""
    commands = {name: ["evaluate", *line.split()] for name, line in study.evaluations.items()}
    for name, listed in study.comparisons.items():
        runs = [
            f"{recipe}-{seed}{colon}{stage}"
            for recipe, colon, stage in (entry.partition(":") for entry in listed.split())
            for seed in range(study.recipes[recipe].seeds)
        ]
        commands[name] = ["compare", *runs, f"--against={runs[0]}", f"--figure=reports/{name}.svg"]
    return commands


def tfscst(folder: Path, *arguments: str) -> str:
    """Runs a command in `folder`, so that reports give the runs short names."""
    command = [sys.executable, "-m", "tfscst", *arguments]
    return subprocess.run(command, cwd=folder, stdout=subprocess.PIPE, text=True, check=True).stdout


def train(fits: dict[str, Fit], folder: Path, jobs: int) -> None:
    started: dict[str, Future[None]] = {}

    def run(fit: Fit) -> None:
        if fit.parent:
            started[fit.parent].result()
        tfscst(folder, *fit.arguments)

    places = iter(range(jobs))
    pool = ThreadPoolExecutor(jobs, initializer=lambda: _take_cores(next(places), jobs))
    try:
        for name, fit in fits.items():
            started[name] = pool.submit(run, fit)
        for training in started.values():
            training.result()
    finally:
        pool.shutdown(cancel_futures=True)


def _take_cores(place: int, jobs: int) -> None:
    """Small models run faster with cores to themselves. A thread's processes inherit its cores."""
    if sys.platform == "linux" and len(cores := sorted(os.sched_getaffinity(0))) >= jobs:
        os.sched_setaffinity(0, cores[place::jobs])


def report(commands: dict[str, list[str]], folder: Path) -> None:
    (reports := folder / "reports").mkdir(exist_ok=True)
    for name, arguments in commands.items():
        (reports / f"{name}.txt").write_text(text := tfscst(folder, *arguments), "utf-8")
        print(f"== {reports / name}.txt\n{text}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", choices=STUDIES)
    parser.add_argument("--data", type=Path, required=True, help="the dataset's folder")
    parser.add_argument("--runs", type=Path, help="where the runs go; runs/DATASET-STUDY if unset")
    parser.add_argument("--set", action="append", default=[], help="a setting for every run")
    parser.add_argument("--jobs", type=int, default=1, help="runs that train side by side")
    parser.add_argument("--dry-run", action="store_true", help="print the commands, and run none")
    options = parser.parse_args()
    study, data = STUDIES[options.study], options.data.absolute()
    fits, reports = fit_commands(study, data, options.set), report_commands(study)
    if options.dry_run:
        for arguments in [*(fit.arguments for fit in fits.values()), *reports.values()]:
            print(shlex.join(["tfscst", *arguments]))
        return
    folder = options.runs or Path("runs", f"{data.name}-{options.study}")
    folder.mkdir(parents=True, exist_ok=True)
    first = next(iter(fits))
    try:
        # The first run goes alone, so that its feature extraction has every core.
        train({first: fits[first]}, folder, jobs=1)
        train(fits, folder, max(1, options.jobs))
        report(reports, folder)
    except subprocess.CalledProcessError as error:  # the command has said why
        sys.exit(error.returncode)
    except KeyboardInterrupt:
        sys.exit(130)


if __name__ == "__main__":
    main()
