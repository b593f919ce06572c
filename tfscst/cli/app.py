"""The commands' options and exit statuses. Imports are inside the commands, so help is quick."""

import atexit
import gc
import io
import os
import sys
from contextlib import closing
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

import tfscst
from tfscst.cli import options
from tfscst.cli.printing import show, show_captions, show_json, show_json_list, show_scores
from tfscst.support.errors import InputError, TrainingError
from tfscst.support.signals import interruptible
from tfscst.support.terminal import log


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
    config: options.Config = "auto",
    data: options.SeveralData = None,
    images: options.SeveralImages = None,
    features: options.Features = None,
    unlabelled: Annotated[
        list[str] | None,
        Option(metavar="FOLDER", help="Also learn from these uncaptioned photos. Repeatable."),
    ] = None,
    run_dir: Annotated[
        Path | None, Option(metavar="DIR", help="The run's folder. Default: one under runs/.")
    ] = None,
    overrides: options.Overrides = None,
    trust_code: options.TrustCode = False,
) -> None:
    """Train a captioner, or resume an unfinished run. Without --data, run the demo."""
    from tfscst.cli.runs import show_run
    from tfscst.estimator import CaptionEstimator

    settings = _parse_overrides(overrides)
    estimator = CaptionEstimator(config, run_dir, overrides=settings, trust_code=trust_code)
    estimator.fit(
        data or None, images=images or None, features=features, unlabelled=unlabelled or ()
    )
    if estimator.run_dir:  # of several workers, only the chief has one
        show_run(estimator.run_dir)


@app.command("data")
def describe_data(
    path: Annotated[str, Argument(help="An annotation file or dataset folder.")],
    images: options.Images = None,
    features: options.Features = None,
    overrides: options.Overrides = None,
    as_json: options.AsJson = False,
    as_list: Annotated[bool, Option("--list", help="Print a line of JSON for each image.")] = False,
    match: Annotated[
        bool, Option("--match", help="List the captions that fit their photos worst.")
    ] = False,
) -> None:
    """Show how a dataset is understood."""
    from tfscst.cli.datasets import describe_dataset
    from tfscst.config.loading import AUTO, data_overrides, load_config

    if as_json and as_list:
        raise InputError("--json and --list are two forms of output. Choose one.")
    paths = data_overrides(path=path, images=images, features=features)
    config = load_config(AUTO, _parse_overrides(overrides) | paths)
    describe_dataset(config, as_json, as_list, match)


@app.command()
@options.with_decoding(options.SEARCHING | options.SAMPLING)
def caption(
    model: options.Model,
    photos: Annotated[
        list[str],
        Argument(help="Photos or folders. With -, paths come from standard input, a line each."),
    ],
    output: Annotated[
        Path | None,
        Option(metavar="FILE", help="Add the captions to a .csv, .jsonl or .json file."),
    ] = None,
    sidecars: Annotated[
        bool, Option("--sidecars", help="Write photo.txt beside each photo that has none.")
    ] = False,
    skip_captioned: Annotated[
        bool,
        Option("--skip-captioned", help="Leave out photos with a sidecar, or in the run's data."),
    ] = False,
    prompt: Annotated[
        str | None, Option(metavar="TEXT", help="A pretrained captioner's instruction.")
    ] = None,
    match: options.Match = False,
    top: Annotated[int | None, Option(metavar="K", help="List the K best captions.")] = None,
    attention: Annotated[
        Path | None, Option(metavar="DIR", help="Draw where the model looked for each word.")
    ] = None,
    attention_weights: Annotated[
        bool, Option("--attention-weights", help="Add to --json each word's weights of regions.")
    ] = False,
    stage: options.Stage = None,
    ensemble: options.Ensemble = None,
    precision: options.Precision = None,
    overwrite: options.Overwrite = False,
    trust_code: options.TrustCode = False,
    as_json: options.AsJson = False,
    **decoding: Any,
) -> None:
    """Caption photos."""
    from tfscst.inference.photo_stream import ArrivingPaths

    is_live = "-" in photos
    if is_live and len(photos) > 1:
        raise InputError("With -, the photos come from standard input. Give no others.")
    if attention_weights and not as_json:
        raise InputError("--attention-weights are printed only as JSON. Add --json.")
    estimator = tfscst.CaptionEstimator.load(model, trust_code=trust_code, precision=precision)
    records = estimator.stream(
        ArrivingPaths(map(os.fsdecode, sys.stdin.buffer)) if is_live else photos,
        top=top,
        stage=stage,
        ensemble=ensemble or (),
        attention=attention,
        attention_weights=attention_weights,
        output=output,
        sidecars=sidecars,
        skip_captioned=skip_captioned,
        prompt=prompt,
        match=match,
        overwrite=overwrite,
        **decoding,
    )
    with closing(records), interruptible():
        if as_json and is_live:
            for record in records:
                show_json(record)
        elif as_json:
            show_json_list(records)
        elif output:
            for _ in records:  # reading the records writes the file
                pass
        else:
            show_captions(records)
    if output:
        log.info(f"The captions are in {output}.")
    if attention:
        log.info(f"The attention figures are in {attention}.")


@app.command()
def review(
    output: Annotated[
        Path, Option(metavar="FILE.csv", help="The reviewed captions: new, or to go on with.")
    ],
    model: Annotated[
        str | None, Argument(help="The model that captions. With --data, it is optional.")
    ] = None,
    photos: Annotated[list[str] | None, Argument(help="Photos or folders.")] = None,
    data: Annotated[
        str | None, Option(metavar="PATH", help="Review this dataset's own captions instead.")
    ] = None,
    images: options.Images = None,
    port: Annotated[
        int, Option(metavar="N", min=0, max=65535, help="Default: any that is free.")
    ] = 0,
    no_browser: Annotated[bool, Option("--no-browser", help="Only print the address.")] = False,
    stage: options.Stage = None,
    overrides: options.DataOverrides = None,
    trust_code: options.TrustCode = False,
) -> None:
    """Accept or correct captions on a page, and save them for `fit`."""
    import threading
    import webbrowser

    from tfscst.config.loading import AUTO, data_overrides, load_config
    from tfscst.inference.review.reviewing import review
    from tfscst.runs.model_refs import open_to_caption

    def announce(address: str) -> None:
        print(address, flush=True)
        if not no_browser:  # a browser for the terminal would not return
            threading.Thread(target=webbrowser.open, args=[address], daemon=True).start()

    if bool(photos) == bool(data):
        raise InputError("Give either MODEL and PHOTO_OR_FOLDER, or --data PATH.")
    if (images or overrides) and not data:
        raise InputError("--images and --set are for --data. Leave them out.")
    settings = _parse_overrides(overrides) | data_overrides(path=data, images=images)
    config = load_config(AUTO, settings) if data else None
    member = open_to_caption([model], stage, trust_code)[0] if model else None
    review(member, photos or [], config, output, port, announce)


@app.command()
@options.with_decoding(options.SEARCHING | options.SAMPLING | options.ONE_SAMPLE)
def evaluate(
    model: options.Model,
    data: options.Data = None,
    images: options.Images = None,
    features: options.Features = None,
    split: Annotated[str, Option(metavar="NAME", help="train, val, test or all.")] = "val",
    report: Annotated[
        Path | None,
        Option(metavar="FILE.html", help="Write a page with the scores and every photo."),
    ] = None,
    per_image: Annotated[
        Path | None,
        Option(metavar="FILE", help="Write a row for each photo: .csv, .jsonl or .json."),
    ] = None,
    group_by: Annotated[
        str | None, Option(metavar="COLUMN", help="Also score each value of this column apart.")
    ] = None,
    results: Annotated[
        Path | None, Option(metavar="FILE", help="Write the captions in COCO's results format.")
    ] = None,
    match: options.Match = False,
    stage: options.Stage = None,
    ensemble: options.Ensemble = None,
    overrides: options.DataOverrides = None,
    precision: options.Precision = None,
    overwrite: options.Overwrite = False,
    trust_code: options.TrustCode = False,
    as_json: options.AsJson = False,
    **decoding: Any,
) -> None:
    """Score a model on a split of its own dataset, or of another."""
    estimator = tfscst.CaptionEstimator.load(model, trust_code=trust_code, precision=precision)
    scores = estimator.evaluate(
        data,
        images=images,
        features=features,
        split=split,
        stage=stage,
        ensemble=ensemble or (),
        results=results,
        overrides=_parse_overrides(overrides),
        report=report,
        per_image=per_image,
        group_by=group_by,
        match=match,
        overwrite=overwrite,
        **decoding,
    )
    show_scores(scores, as_json)
    if report:
        log.info(f"The report is in {report}.")


@app.command()
def pack(
    run: Annotated[str, Argument(help="A run's folder.")],
    to: Annotated[Path, Option(metavar="DIR", help="A new or empty folder for the packed model.")],
    with_base: Annotated[
        bool, Option("--with-base", help="Put the encoder or base model in, for use offline.")
    ] = False,
    stage: options.Stage = None,
    trust_code: options.TrustCode = False,
) -> None:
    """Write a run's best weights, with a model card, as a small folder to hand over."""
    estimator = tfscst.CaptionEstimator.load(run, trust_code=trust_code)
    show(estimator.pack(to, stage=stage, with_base=with_base))


@app.command()
@options.with_decoding(options.SEARCHING)
def export(
    model: options.Model,
    to: Annotated[
        Path | None, Option(metavar="DIR", help="The model's folder. Default: saved_models/NAME.")
    ] = None,
    top: Annotated[int, Option(metavar="K", help="Captions in the n_best signature.")] = 5,
    stage: options.Stage = None,
    ensemble: options.Ensemble = None,
    trust_code: options.TrustCode = False,
    **decoding: Any,
) -> None:
    """Write a model as the next version of a SavedModel for TF Serving."""
    folder = tfscst.CaptionEstimator.load(model, trust_code=trust_code).export(
        to, top=top, stage=stage, ensemble=ensemble or (), **decoding
    )
    show(folder)


@app.command()
def compare(
    runs: Annotated[
        list[str],
        Argument(metavar="RUN[:STAGE]...", help="Runs' folders, or folders that hold runs."),
    ],
    against: Annotated[
        str | None,
        Option(
            metavar="RUN[:STAGE]",
            help="Take differences from this. Default: the first run's first stage.",
        ),
    ] = None,
    figure: Annotated[
        Path | None, Option(metavar="FILE", help="Draw the learning curves: .png, .svg or .pdf.")
    ] = None,
    overwrite: options.Overwrite = False,
    as_json: options.AsJson = False,
) -> None:
    """Compare runs' settings and validation scores, over seeds and with intervals."""
    from tfscst.cli.runs import show_comparison
    from tfscst.runs.comparing import compare

    comparison = compare(runs, against)
    if figure:
        from tfscst.runs.curves import draw_curves

        draw_curves(comparison.groups, figure, overwrite)
    if as_json:
        show_json(comparison.summary())
    else:
        show_comparison(comparison.summary())
    if figure:
        log.info(f"The curves are in {figure}.")
    elif not as_json:
        log.info("For curves, add --figure curves.png")


@app.command()
def score(
    results: Annotated[Path, Argument(help="Captions, in COCO's results format or any layout.")],
    references: Annotated[
        Path | None, Option(metavar="PATH", help="An annotation file or folder.")
    ] = None,
    match: options.Match = False,
    images: options.Images = None,
    overrides: options.DataOverrides = None,
    as_json: options.AsJson = False,
) -> None:
    """Score a file of captions against references, or against their photos."""
    from tfscst.inference.results import score_results

    settings = _parse_overrides(overrides)
    show_scores(score_results(results, references, settings, images=images, match=match), as_json)


@app.command()
def features(
    config: options.Config = "auto",
    data: options.SeveralData = None,
    images: options.SeveralImages = None,
    overrides: options.Overrides = None,
) -> None:
    """Extract a dataset's features ahead of training."""
    estimator = tfscst.CaptionEstimator(config, overrides=_parse_overrides(overrides))
    counts = estimator.extract_features(data or None, images=images or None)
    show(f"Cached: {' and '.join(f'{count:,} {split}' for split, count in counts.items())} photos.")


@app.command()
def cache(
    remove: Annotated[
        list[str] | None, Option(metavar="ID", help="Delete this entry. Repeatable.")
    ] = None,
    older_than: Annotated[
        float | None, Option(metavar="DAYS", min=0, help="Delete what is unused for this long.")
    ] = None,
    cache_dir: Annotated[Path | None, Option(metavar="DIR", help="Another cache folder.")] = None,
    as_json: options.AsJson = False,
) -> None:
    """List the cached features and copies of data, and prune them."""
    from tfscst.cli.datasets import show_cache
    from tfscst.features.cache import prune
    from tfscst.support.cache_folder import cache_folder

    root = cache_folder(cache_dir)
    prune(root, remove or [], older_than)
    show_cache(root, as_json)


def main() -> None:
    """Runs the `tfscst` command."""
    _run(app, "tfscst")


def fit_main() -> None:
    """Runs `python -m tfscst.fit`, which is the `fit` command by itself."""
    fit_app = _new_app()
    fit_app.command(no_args_is_help=True)(fit)
    _run(fit_app, "python -m tfscst.fit")


def _run(command: typer.Typer, name: str) -> None:
    """Runs a command, and turns an expected error into one message and an exit status."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    atexit.register(gc.freeze)  # or else Python's last search for garbage takes half a second
    try:
        command(prog_name=name)
    except (InputError, TrainingError) as error:
        log.error(str(error))
        sys.exit(2 if isinstance(error, InputError) else 1)
    except OSError as error:
        place = f"{error.filename}: " if error.filename else ""
        log.error(f"{place}{error.strerror or error}. Mend that, and run the command again.")
        sys.exit(1)


def _parse_overrides(overrides: list[str] | None) -> dict[str, Any]:
    from tfscst.config.loading import parse_overrides

    return parse_overrides(overrides or [])
