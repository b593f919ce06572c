"""Captions a stream of photos, chunk by chunk, so that memory does not grow with their number."""

import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from itertools import chain
from pathlib import Path
from typing import Any

from tfscst.config.decoding import DecodingOptions
from tfscst.data.pixels.pixel_range import with_shared_range
from tfscst.data.run_datasets import input_files
from tfscst.inference.attention_figure import FigureFolder
from tfscst.inference.caption_file import CaptionFile, Record
from tfscst.inference.loader import ModelLoader
from tfscst.inference.match import Matcher, check_has_photos
from tfscst.inference.match_confidence import MatchRater
from tfscst.inference.photo_stream import NamedPhoto, PhotoStream, chunks
from tfscst.inference.predictor import Predictor
from tfscst.inference.sidecars import SidecarWriter, has_caption_test, has_sidecar
from tfscst.runs.model_refs import ModelRef, confidence_check
from tfscst.support.errors import InputError, short_list
from tfscst.support.files import absolute, user_path
from tfscst.support.tables import check_table_name
from tfscst.support.terminal import log, progress

_PHOTOS_A_BATCH = 16
_MAX_UNFAMILIAR_NAMED = 5


def caption_photos(
    members: Sequence[ModelRef],
    photos: Any,
    loader: ModelLoader,
    *,
    options: DecodingOptions,
    top: int | None,
    output: str | Path | None,
    attention: str | Path | None,
    attention_weights: bool,
    match: bool,
    sidecars: bool,
    skip_captioned: bool,
    overwrite: bool,
) -> Iterator[Record]:
    """Yields each photo's record, once any `output` holds it. See `CaptionEstimator.stream`."""
    reads_features = any(member.config.data.features for member in members)
    stream = PhotoStream.of(photos, as_features=reads_features)
    members = with_shared_range(members, stream.at_hand)
    if match:
        for member in members:
            check_has_photos(member.config.data.features)
    if skip_captioned:
        count = len(stream.listed)
        stream = stream.without(has_caption_test(members[0]))
        if count > len(stream.listed):
            log.info(f"{count - len(stream.listed):,} of {count:,} photos have captions already.")
    problems = _Problems(stream, output)

    # Outputs that cannot be written, or would do harm, are refused before the model is loaded.
    file = None
    if output:
        if attention_weights:
            raise InputError("--output has no column for --attention-weights. Choose one.")
        file = CaptionFile(user_path(output), "--output", overwrite)
        check_table_name(file.path, file.option)
        file.check(chain(stream.paths, input_files(member.config for member in members)))
    figures = None
    if attention:
        if reads_features:
            raise InputError("--attention draws on photos, but the run reads ready-made features.")
        figures = FigureFolder(user_path(attention), members[0].config.encoder, overwrite)
        figures.check(stream)
    if stream.photos == []:  # an empty list needs no model
        return

    model = loader.load(members)
    if figures and not model.attends:
        raise InputError("--attention needs a decoder that attends to regions. FC does not.")
    if attention_weights and not model.attends:
        log.warning("This decoder attends to no regions, so it has no attention weights.")
    settings = loader.decoding(members, options, top=top or 1)
    count = len(stream.listed)
    batch_size = min(_PHOTOS_A_BATCH, model.writer(settings).batch_size, count or _PHOTOS_A_BATCH)
    predictor = Predictor(
        model=model,
        settings=settings,
        batch_size=1 if stream.is_live else batch_size,
        lists_all=bool(top) or options.sample > 1,
        figures=figures,
        gives_weights=attention_weights and model.attends,
        rater=MatchRater(members, Matcher(members[0].config, model.sources)) if match else None,
    )
    check = predictor.rater.check if predictor.rater else confidence_check(members)
    if check and (match or not check.beats_chance):
        log.info(check.describe())
    sidecar_writer = SidecarWriter(members[0]) if sidecars else None

    with ExitStack() as stack:
        pending = stream.photos
        table = None
        done = 0
        if file:
            job = _job_identity(members, predictor, top)
            table = opened = stack.enter_context(file.adding(job, stream.listed))

            def is_done(named: NamedPhoto) -> bool:
                return opened.is_done(named) and (has_sidecar(named) or not sidecars)

            pending = (opened.distinct(named) for named in stream.photos if not is_done(named))
            done = sum(map(is_done, stream.listed))
            if done:
                log.info(f"{file.path} has {done:,} of these {count:,} photos already.")
        bar = None
        if not stream.is_live:
            bar = stack.enter_context(progress("Captioning", count or None, done))
        for chunk in chunks(pending, predictor.batch_size):
            records = predictor.records(chunk)
            for named, record in zip(chunk, records, strict=True):
                problems.note(named, record)
            if table:
                table.add(chunk, records)
            if sidecar_writer:
                sidecar_writer.add(chunk, records)
            # Whoever sends paths one by one waits for an answer to each, even if it is an error.
            yield from (record for record in records if stream.is_live or "error" not in record)
            if bar:
                bar.advance(len(chunk))
        problems.finish(any_done=done > 0)
        if sidecar_writer:
            sidecar_writer.finish()


def _job_identity(members: Sequence[ModelRef], predictor: Predictor, top: int | None) -> object:
    """Returns everything but the photos that decides the records. Receipts store its hash."""
    models = [member.identity for member in members]
    figures = predictor.figures and os.path.realpath(predictor.figures.path)
    return [models, repr(predictor.settings), top, figures, bool(predictor.rater)]


class _Problems:
    """Tells the user of photos that cannot be read, and of those unlike the training photos."""

    def __init__(self, stream: PhotoStream, output: str | Path | None) -> None:
        self._is_live = stream.is_live
        self._output = output
        self._existed = {absolute(path) for path in filter(os.path.exists, stream.paths)}
        self._num_captioned = 0
        self._num_unfamiliar = 0
        # Warnings wait until a photo is read. If none can be, they become one error.
        self._skipped: list[str] = []

    def note(self, named: NamedPhoto, record: Record) -> None:
        """Warns of a photo's problem. If the photo has gone, as with its disk, it raises."""
        label = named.path or (named.name if self._is_live else f"photo {named.name}")
        if "error" not in record:
            self._num_captioned += 1
        elif named.path and absolute(label) in self._existed and not os.path.exists(label):  # noqa: PTH110
            goes_on = f" It goes on from where {self._output} ends." if self._output else ""
            raise InputError(
                f"{label} has gone since the command began. Check that its folder is still there, "
                f"and run the command again.{goes_on}"
            )
        else:
            self._skipped.append(f"{label}: {record['error'].rstrip('.')}")
        if self._num_captioned or self._is_live:
            self._warn_of_skipped()
        if record.get("unfamiliar"):
            self._num_unfamiliar += 1
            if self._is_live or self._num_unfamiliar <= _MAX_UNFAMILIAR_NAMED:
                log.warning(f"{label} is unlike the training photos, so distrust its caption.")

    def finish(self, any_done: bool) -> None:
        """Sums up. `any_done` says whether an earlier command captioned some of the photos."""
        if self._skipped and not any_done:
            raise InputError(f"No photo can be read. {short_list(self._skipped)}.")
        self._warn_of_skipped()
        if self._num_unfamiliar > _MAX_UNFAMILIAR_NAMED:
            log.warning(
                f"{self._num_unfamiliar:,} of {self._num_captioned:,} photos are unlike the "
                "training photos. --json and --output mark them as `unfamiliar`."
            )

    def _warn_of_skipped(self) -> None:
        for problem in self._skipped:
            log.warning(f"Skipped {problem}.")
        self._skipped.clear()
