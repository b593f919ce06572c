"""The commands' options and exit statuses. Imports are inside the commands, so help is quick."""

import io
import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

import tfscst
from tfscst.cli import reports
from tfscst.cli.printing import show
from tfscst.support.errors import InputError, TrainingError
from tfscst.support.terminal import log

Config = Annotated[str, Argument(help="A YAML file, or a shipped config, such as att2all.")]
Model = Annotated[
    str, Argument(help="A run's folder, or a pretrained captioner: hf://OWNER/NAME or a folder.")
]
Data = Annotated[str | None, Option(metavar="PATH", help="An annotation file or dataset folder.")]
Images = Annotated[str | None, Option(metavar="DIR", help="The photos' folder, if not found.")]
Features = Annotated[
    str | None, Option(metavar="PATH", help="Ready-made features: .npy or .npz files, or TSV.")
]
Overrides = Annotated[
    list[str] | None, Option("--set", metavar="KEY=VALUE", help="Change a setting. Repeatable.")
]
DataOverrides = Annotated[
    list[str] | None,
    Option("--set", metavar="data.KEY=VALUE", help="Name the data's columns or sheet. Repeatable."),
]
Beam = Annotated[
    str | None,
    Option(metavar="N|auto", help="The beam's width, or the best on validation. Default: greedy."),
]
Ensemble = Annotated[
    list[str] | None, Option(metavar="RUN[:STAGE]", help="Average with this run. Repeatable.")
]
Stage = Annotated[str | None, Option(metavar="NAME", help="The stage whose best weights to use.")]
TrustCode = Annotated[
    bool, Option("--trust-code", help="Allow Python code to be imported from the run's folder.")
]
AsJson = Annotated[bool, Option("--json", help="Print JSON.")]


def _new_app() -> typer.Typer:
    return typer.Typer(
        help="Train image captioners by cross-entropy and SCST, and use them.",
        add_completion=False,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"]},
    )


app = _new_app()


@app.command()
def fit(
    config: Config,
    data: Data = None,
    images: Images = None,
    features: Features = None,
    run_dir: Annotated[
        Path | None, Option(metavar="DIR", help="The run's folder. An unfinished run resumes.")
    ] = None,
    overrides: Overrides = None,
    trust_code: TrustCode = False,
) -> None:
    """Train a captioner. Without --data, run the demo."""
    from tfscst.runs.folder import RunFolder

    estimator = tfscst.CaptionEstimator(
        config, run_dir, overrides=_parse_overrides(overrides), trust_code=trust_code
    ).fit(data, images=images, features=features)
    if estimator.run_dir:  # only the chief has one
        reports.show_run(RunFolder(estimator.run_dir))


@app.command("data")
def describe_data(
    path: Annotated[str, Argument(help="An annotation file or dataset folder.")],
    images: Images = None,
    features: Features = None,
    overrides: Overrides = None,
    as_json: AsJson = False,
    as_list: Annotated[bool, Option("--list", help="Print a line of JSON for each image.")] = False,
) -> None:
    """Show how a dataset is understood."""
    from tfscst.cli.datasets import describe_dataset
    from tfscst.config.loading import base_config, data_overrides, load_config

    if as_json and as_list:
        raise InputError("--json and --list are two forms of output. Choose one.")
    paths = data_overrides(path=path, images=images, features=features)
    config = load_config(base_config(), _parse_overrides(overrides) | paths)
    describe_dataset(config, as_json, as_list)


@app.command()
def caption(
    model: Model,
    photos: Annotated[list[Path], Argument(help="Photos, or folders of photos.")],
    beam: Beam = None,
    top: Annotated[int | None, Option(metavar="K", help="List the K best captions.")] = None,
    attention: Annotated[
        Path | None, Option(metavar="DIR", help="Draw where the model looked for each word.")
    ] = None,
    stage: Stage = None,
    ensemble: Ensemble = None,
    trust_code: TrustCode = False,
    as_json: AsJson = False,
) -> None:
    """Caption photos with a run, or with a pretrained captioner as it was published."""
    results = tfscst.CaptionEstimator.load(model, trust_code=trust_code).predict(
        photos,
        beam=_parse_beam(beam) if beam else None,
        top=top,
        stage=stage,
        ensemble=ensemble or (),
        attention=attention,
    )
    reports.show_captions(results, as_json)
    if attention:
        log.info(f"The attention figures are in {attention}.")


@app.command()
def evaluate(
    model: Model,
    data: Data = None,
    images: Images = None,
    features: Features = None,
    split: Annotated[str, Option(metavar="NAME", help="train, val, test or all.")] = "val",
    beam: Beam = None,
    stage: Stage = None,
    ensemble: Ensemble = None,
    results: Annotated[
        Path | None, Option(metavar="FILE", help="Write the captions in COCO's results format.")
    ] = None,
    overrides: DataOverrides = None,
    trust_code: TrustCode = False,
    as_json: AsJson = False,
) -> None:
    """Score a model on a split of its own dataset, or of another."""
    scores = tfscst.CaptionEstimator.load(model, trust_code=trust_code).evaluate(
        data,
        images=images,
        features=features,
        split=split,
        beam=_parse_beam(beam or "1"),
        stage=stage,
        ensemble=ensemble or (),
        results=results,
        overrides=_parse_overrides(overrides),
    )
    reports.show_scores(scores, as_json)


@app.command()
def export(
    model: Model,
    to: Annotated[
        Path | None, Option(metavar="DIR", help="The model's folder. Default: saved_models/NAME.")
    ] = None,
    beam: Beam = None,
    top: Annotated[int, Option(metavar="K", help="Captions in the n_best signature.")] = 5,
    stage: Stage = None,
    ensemble: Ensemble = None,
    trust_code: TrustCode = False,
) -> None:
    """Write a model as the next version of a SavedModel for TF Serving."""
    folder = tfscst.CaptionEstimator.load(model, trust_code=trust_code).export(
        to, beam=_parse_beam(beam or "1"), top=top, stage=stage, ensemble=ensemble or ()
    )
    show(folder)


@app.command()
def compare(
    runs: Annotated[list[str], Argument(metavar="RUN[:STAGE]...", help="Runs' folders.")],
    against: Annotated[
        str | None, Option(metavar="RUN[:STAGE]", help="Take differences from this, not the first.")
    ] = None,
    figure: Annotated[
        Path | None, Option(metavar="FILE", help="Draw the learning curves: .png, .svg or .pdf.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Compare runs' validation scores, over seeds and with intervals."""
    from tfscst.cli.comparison import show_comparison
    from tfscst.evaluation.comparison import compare

    comparison = compare(runs, against)
    if figure:
        from tfscst.evaluation.curves import draw_curves

        draw_curves(comparison.groups, figure)
    show_comparison(comparison.as_json(), as_json)
    if figure or not as_json:
        log.info(
            f"The curves are in {figure}." if figure else "For curves, add --figure curves.png"
        )


@app.command()
def score(
    results: Annotated[Path, Argument(help="Captions in COCO's results format.")],
    references: Annotated[Path, Option(metavar="PATH", help="An annotation file or folder.")],
    overrides: DataOverrides = None,
    as_json: AsJson = False,
) -> None:
    """Score a file of captions against references."""
    from tfscst.evaluation.results import score_results

    reports.show_scores(score_results(results, references, _parse_overrides(overrides)), as_json)


@app.command()
def features(
    config: Config, data: Data = None, images: Images = None, overrides: Overrides = None
) -> None:
    """Extract a dataset's features ahead of training."""
    estimator = tfscst.CaptionEstimator(config, overrides=_parse_overrides(overrides))
    counts = estimator.extract_features(data, images=images)
    show(f"Cached: {' and '.join(f'{count:,} {split}' for split, count in counts.items())} photos.")


@app.command()
def cache(
    remove: Annotated[
        list[str] | None, Option(metavar="ID", help="Delete these features. Repeatable.")
    ] = None,
    older_than: Annotated[
        float | None, Option(metavar="DAYS", min=0, help="Delete features unused for this long.")
    ] = None,
    cache_dir: Annotated[Path | None, Option(metavar="DIR", help="Another cache folder.")] = None,
    as_json: AsJson = False,
) -> None:
    """List the feature cache, and prune it."""
    from tfscst.config.settings import cache_folder
    from tfscst.features.cache import list_stores, prune

    root = cache_folder(cache_dir)
    prune(root, remove or [], older_than)
    reports.show_cache(root, list_stores(root), as_json)


def main() -> None:
    """Runs the `tfscst` command."""
    _run(app, "tfscst")


def fit_main() -> None:
    """Runs `python -m tfscst.fit`, which is the `fit` command by itself."""
    fit_app = _new_app()
    fit_app.command(no_args_is_help=True)(fit)
    _run(fit_app, "python -m tfscst.fit")


def _run(command: Callable[..., object], name: str) -> None:
    """Runs a command, and turns an expected error into one message and an exit status."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        command(prog_name=name)
    except (InputError, TrainingError) as error:
        log.error(str(error))
        sys.exit(2 if isinstance(error, InputError) else 1)
    except OSError as error:
        place = f"{error.filename}: " if error.filename else ""
        log.error(f"{place}{error.strerror or error}. Mend that, and run the command again.")
        sys.exit(1)


def _parse_beam(beam: str) -> Any:
    """Returns `--beam` as an integer. Other text is left for the estimator to accept or refuse."""
    return int(beam) if re.fullmatch(r"-?[0-9]{1,9}", beam) else beam


def _parse_overrides(overrides: list[str] | None) -> dict[str, Any]:
    from tfscst.config.loading import parse_overrides

    return parse_overrides(overrides or [])
