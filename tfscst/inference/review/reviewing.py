"""Gathers what is to be reviewed, and captions it while the page is being served."""

import json
import random
import secrets
import shlex
import time
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from itertools import chain
from pathlib import Path

import numpy as np

from tfscst.config.settings import Config, with_absolute_paths
from tfscst.data.examples import Dataset
from tfscst.data.photo_listing import list_photos
from tfscst.data.pixels.pixel_range import with_pixel_range, with_shared_range
from tfscst.data.readers.base import READING_OPTIONS
from tfscst.data.reviews import Reviewed
from tfscst.data.run_datasets import evaluation_data, training_data
from tfscst.inference.loader import ModelLoader
from tfscst.inference.match import Matcher, check_has_photos, check_judgeable
from tfscst.inference.photo_stream import NamedPhoto
from tfscst.inference.predictor import Predictor
from tfscst.inference.review.file import ReviewFile
from tfscst.inference.review.order import ReviewOrder
from tfscst.inference.review.server import listening, review_app, serving
from tfscst.inference.review.session import Item, ReviewSession
from tfscst.runs.model_refs import ModelRef, confidence_check
from tfscst.support.errors import InputError
from tfscst.support.files import absolute, user_path
from tfscst.support.hub import HUB_PREFIX
from tfscst.support.signals import interruptible, raise_if_stop_requested
from tfscst.support.terminal import log, muted

_BEAMS = 5
_PHOTOS_A_BATCH = 4  # few, so that the first photo comes soon
_IDLE_SECONDS = 0.1


def review(
    model: ModelRef | None,
    photos: Sequence[str | Path],
    data: Config | None,
    output: str | Path,
    port: int,
    on_ready: Callable[[str], object],
) -> None:
    """Serves the page until Ctrl-C or SIGTERM.

    Args:
        photos: files and folders, whose captions by `model` are reviewed.
        data: a config whose dataset's own captions are reviewed instead.
        on_ready: is given the page's address.
    """
    if model and model.config.data.features:
        raise InputError(f"{model.name} reads ready-made features, so it cannot caption photos.")
    file = ReviewFile(user_path(output), "--output")
    dataset = training_data(with_absolute_paths(data)) if data else None
    items = _captions_of(dataset) if dataset else _photos_in(photos, model)
    paths = [item.photo for item in items]
    if model:
        (model,) = with_shared_range([model], paths)
    if data and dataset:
        config = with_pixel_range(data, dataset.examples)
        about = {"subject": dataset.source.name, "confidence": ""}
    else:
        assert model
        config = model.config
        check = confidence_check([model])
        about = {"subject": model.export_name, "confidence": check.describe() if check else ""}
    about |= {"output": str(file.path), "command": _retraining_command(config, file.path)}

    inputs = chain(paths, dataset.files if dataset else ())
    with file.opened(inputs), listening(port) as listener, interruptible():
        if dataset:
            items = _worst_match_first(items, dataset, config)
        session = ReviewSession(items, file, _full_name(model) if model else None)
        predictor = _predictor(model) if model else None
        if model and predictor and not dataset:
            nothing = np.zeros((0, predictor.model.sources[0].size))
            known = model.summary.centres if model.summary else nothing
            session.rank_by(ReviewOrder(len(items), known))
        secret = secrets.token_urlsafe(24)
        app = review_app(session, config.encoder, {**about, "is_dataset": bool(dataset)}, secret)
        with serving(app, listener) as address, suppress(KeyboardInterrupt):
            log.info(f"Each decision is saved in {file.path} at once. Ctrl-C ends the review.")
            on_ready(f"{address}/{secret}/")
            _caption_meanwhile(session, predictor, () if dataset else _captioning_order(session))
    if file.rows:
        log.info(f"Captions in {file.path}: {len(file.rows):,}. To train on them:")
        log.info(f"  {about['command']}")


def _photos_in(photos: Sequence[str | Path], model: ModelRef | None) -> list[Item]:
    """Returns an item for each photo, with its split if the model's dataset has it."""
    names = list_photos(photos)
    splits = {}
    if model and model.config.data.path and not model.is_demo:
        with suppress(InputError), muted():
            splits = {each.photo.resolve(): each.split for each in evaluation_data(model).examples}
    # A photo that was named twice, by two paths, is reviewed once.
    distinct = {absolute(photo).parent.resolve() / photo.name: names[photo] for photo in names}
    return [Item(photo, name, splits.get(photo.resolve())) for photo, name in distinct.items()]


def _captions_of(dataset: Dataset) -> list[Item]:
    """Returns an item for each caption. A photo's captions that have the same words are one."""
    check_has_photos(dataset.found_features)
    items = []
    for example in dataset.examples:
        distinct = {Reviewed.of("dataset", text): text for text in example.captions}.values()
        for caption in distinct:
            others = [text for text in distinct if text != caption]
            items.append(Item(example.photo, example.name, example.split, caption, others=others))
    return items


def _worst_match_first(items: list[Item], dataset: Dataset, config: Config) -> list[Item]:
    try:
        check_judgeable(str(item.original) for item in items)
    except InputError:
        log.info("match cannot read these captions, so they come in the dataset's order.")
        return items
    matches = {}
    scores = Matcher(config).scores(dataset.examples)
    for example, own in zip(dataset.examples, scores, strict=True):
        for caption, match in zip(example.captions, own or (), strict=False):
            matches[example.photo, caption] = match
    for item in items:
        item.match = matches.get((item.photo, str(item.original)))
    return sorted(items, key=lambda item: np.inf if item.match is None else item.match)


def _predictor(model: ModelRef) -> Predictor:
    loader = ModelLoader()
    options = model.config.decoding.overridden({}, top=_BEAMS)
    settings = loader.decoding([model], options, top=_BEAMS)
    loaded = loader.load([model])
    # A decoder that runs eagerly takes seconds for each photo, and gains little from a batch.
    is_traced = all(decoder.is_traceable for decoder in loaded.decoders)
    batch_size = _PHOTOS_A_BATCH if is_traced else 1
    return Predictor(
        model=loaded, settings=settings, batch_size=batch_size, lists_all=True, gives_features=True
    )


def _captioning_order(session: ReviewSession) -> list[int]:
    """Shuffles the items, so that the first few are of every kind. The useful ones come first."""
    indices = list(range(len(session.items)))
    random.Random(0).shuffle(indices)
    indices.sort(key=lambda index: session.items[index].split is not None)
    # Decided photos are captioned too, since the order keeps away from their like.
    decided = set(session.decided())
    first = [index for index in indices if session.keys[index] not in decided][:_PHOTOS_A_BATCH]
    return list(dict.fromkeys(first + indices))


def _caption_meanwhile(
    session: ReviewSession, predictor: Predictor | None, indices: Iterable[int]
) -> None:
    """Captions these items, and before them any that the page shows. It ends by an interrupt."""
    pending = deque(indices)
    while True:
        raise_if_stop_requested()
        shown = session.shown_without_record()
        batch = [] if shown is None else [shown]
        while predictor and pending and len(batch) < predictor.batch_size:
            batch.append(pending.popleft())
        if not (predictor and batch):
            time.sleep(_IDLE_SECONDS)
            continue
        items = [session.items[index] for index in batch]
        records = predictor.records([NamedPhoto(at.name, at.name, at.photo) for at in items])
        for index, item, record in zip(batch, items, records, strict=True):
            if "error" in record:
                log.warning(f"Skipped {item.photo}: {record['error'].rstrip('.')}.")
            session.add_record(index, record)


def _full_name(model: ModelRef) -> str:
    """Returns a name that opens the same weights from any folder."""
    name = model.name if model.name.startswith(HUB_PREFIX) else str(absolute(model.name))
    is_usual = not model.run or model.stage == model.run.captioning_stage(None)
    return name if is_usual else f"{name}:{model.stage}"


def _retraining_command(config: Config, output: Path) -> str:
    """Returns the `fit` on the config's datasets, read and split as before, and on the review."""
    datasets = [] if config.is_demo else [config.data, *config.more_data]
    datasets = [each for each in datasets if each.path and absolute(each.path) != absolute(output)]
    given = [
        each.model_dump(include={"path", "images", *READING_OPTIONS}, exclude_none=True)
        for each in datasets
    ]
    first, *more = [*given, {"path": str(output)}]
    words = ["tfscst", "fit", "--data", first.pop("path")]
    if "images" in first:
        words += ["--images", first.pop("images")]
    settings = {f"data.{key}": value for key, value in first.items()}
    if any(len(each) > 1 for each in more):
        settings["more_data"] = more
    else:
        words += [word for each in more for word in ("--data", each["path"])]
    for folder in config.unlabelled or ():
        words += ["--unlabelled", folder]
    for key, value in settings.items():
        words += ["--set", f"{key}={json.dumps(value, ensure_ascii=False)}"]
    return shlex.join(words)
