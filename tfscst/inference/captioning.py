"""Captions a stream of photos, chunk by chunk, so that memory does not grow with their number."""

import os
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from itertools import chain, compress, filterfalse
from pathlib import Path
from typing import Any

from tfscst.config.decoding import DecodingOptions
from tfscst.data.pixels.photo import Unreadable
from tfscst.data.run_datasets import input_files
from tfscst.inference.caption_file import CaptionFile
from tfscst.inference.loader import ModelLoader
from tfscst.inference.photo_stream import NamedPhoto, PhotoStream, chunks
from tfscst.runs.model_refs import ModelRef
from tfscst.runs.outputs import Output, check_harmless, check_writable
from tfscst.support.errors import InputError, some
from tfscst.support.files import absolute, file_digest, short_name
from tfscst.support.tables import check_table_name
from tfscst.support.terminal import log, progress

_PHOTOS_A_BATCH = 16
_NAMED_UNFAMILIAR = 5


@dataclass
class CaptionJob:
    """One call of `CaptionEstimator.stream`, whose arguments these are."""

    members: Sequence[ModelRef]
    stream: PhotoStream
    options: DecodingOptions
    top: int | None
    figures: Path | None
    output: Path | None
    attention_weights: bool = False
    overwrite: bool = False

    def __post_init__(self) -> None:
        """Refuses outputs that cannot be written, or would do harm."""
        self._listed = list(self.stream.photos) if self.stream.count else []
        photos = [named.path for named in self._listed if named.path]
        self._present = set(map(absolute, filter(os.path.exists, photos)))
        self._file = CaptionFile(self.output, "--output", self.overwrite) if self.output else None
        if self._file:
            if self.attention_weights:
                raise InputError("--output has no column for --attention-weights. Choose one.")
            check_table_name(self._file.path, "--output")
            self._file.check(chain(photos, input_files(member.config for member in self.members)))
        if self.figures:
            if any(member.config.data.features for member in self.members):
                raise InputError(
                    "--attention draws on photos, but the run reads ready-made features."
                )
            check_writable(self.figures / "figure.png", "--attention")
            figures = self._figures_of(self._listed)
            check_harmless((figure.path for figure in figures), "--attention", photos)
            for figure in figures:
                figure.check_replaceable()

    def records(self, loader: ModelLoader) -> Iterator[dict[str, Any]]:
        """Yields each photo's record, once any output file holds it."""
        if self.stream.count == 0:
            return
        model = loader.load(self.members)
        if self.figures and not model.attends:
            raise InputError("--attention needs a decoder that attends to regions. FC does not.")
        with_weights = self.attention_weights and model.attends
        if self.attention_weights and not with_weights:
            log.warning("This decoder attends to no regions, so it has no attention weights.")
        settings = loader.decoding(self.members, self.options, self.top or 1)
        from tfscst.inference.predictions import predictions

        count, is_live, file = self.stream.count, self.stream.is_live, self._file
        size = min(_PHOTOS_A_BATCH, model.writer(settings).batch_size, count or _PHOTOS_A_BATCH)
        size = 1 if is_live else size
        lists_all = bool(self.top or settings.options.sample > 1)
        problems = _Problems(is_live)
        with (
            file.adding(self._identity(settings), self._listed) if file else nullcontext() as table
        ):
            photos, done = self.stream.photos, 0
            if table:
                photos = map(table.distinct, filterfalse(table.is_done, photos))
                done = sum(map(table.is_done, self._listed))
            if done:
                log.info(f"{self.output} has {done:,} of these {count:,} photos already.")
            with nullcontext() if is_live else progress("Captioning", count, done) as bar:
                for chunk in chunks(photos, size):
                    figures = self._figures_of(chunk)
                    results = predictions(
                        model, chunk, size, settings, lists_all, figures, with_weights
                    )
                    self._check_still_there(chunk, results)
                    records = list(map(problems.record, chunk, results))
                    is_read = ["error" not in record for record in records]
                    if table:
                        table.add([*compress(chunk, is_read)], [*compress(records, is_read)])
                    yield from records if is_live else compress(records, is_read)
                    if bar:
                        bar.advance(len(chunk))
            problems.report(any_done=bool(done))

    def _check_still_there(self, chunk: Sequence[NamedPhoto], results: Sequence[object]) -> None:
        """Stops if a photo has gone since it was listed, as when a disk is unplugged."""
        for named, result in zip(chunk, results, strict=True):
            if not (isinstance(result, Unreadable) and named.path):
                continue
            if absolute(named.path) in self._present and not os.path.exists(named.path):  # noqa: PTH110
                goes_on = f" It goes on from where {self.output} ends." if self.output else ""
                raise InputError(
                    f"{named.path} has gone since the command began. Check that its folder is "
                    f"still there, and run the command again.{goes_on}"
                )

    def _figures_of(self, photos: Sequence[NamedPhoto]) -> list[Output]:
        """Returns where to draw each photo's attention, or nothing if that was not asked for."""
        if not self.figures:
            return []
        outputs = []
        for named in photos:
            # A name may be a whole path, and must not lead out of the folder.
            path = Path(named.name)
            parts = [part.replace("..", "__") for part in path.parts if part != path.anchor]
            figure = self.figures.joinpath(*parts[:-1], short_name(f"{''.join(parts[-1:])}.png"))
            outputs.append(Output(figure, "--attention", self.overwrite))
        return outputs

    def _identity(self, settings: object) -> object:
        """Returns everything but the photos that decides the records."""
        models = [
            (member.weights and file_digest(member.weights), repr(member.config.encoder))
            for member in self.members
        ]
        decoders = [repr(member.config.decoder) for member in self.members]
        figures = self.figures and os.path.realpath(self.figures)
        return [models, decoders, repr(settings), self.top, figures]


class _Problems:
    """Tells the user of photos that cannot be read, and of those unlike the training photos."""

    def __init__(self, is_live: bool) -> None:
        self._is_live, self._captioned, self._unfamiliar = is_live, 0, 0
        # Warnings wait until a photo is read. If none can be, they become one error.
        self._held_back: list[str] = []

    def record(self, named: NamedPhoto, result: dict[str, Any] | Unreadable) -> dict[str, Any]:
        """Returns the photo's record, which has `error` if it cannot be read."""
        label = named.path or (named.name if self._is_live else f"photo {named.name}")
        if isinstance(result, Unreadable):
            self._held_back.append(f"{label}: {str(result).rstrip('.')}")
            result = {"error": str(result)}
        else:
            self._captioned += 1
        if self._captioned or self._is_live:
            self._warn_of_skipped()
        if result.get("unfamiliar"):
            self._unfamiliar += 1
            if self._is_live or self._unfamiliar <= _NAMED_UNFAMILIAR:
                log.warning(f"{label} is unlike the training photos, so distrust its caption.")
        return {"image_id": named.image_id, **result, "image": named.path}

    def report(self, any_done: bool) -> None:
        if self._held_back and not any_done:
            raise InputError(f"No photo can be read. {some(self._held_back)}.")
        self._warn_of_skipped()
        if self._unfamiliar > _NAMED_UNFAMILIAR:
            log.warning(
                f"{self._unfamiliar:,} of {self._captioned:,} photos are unlike the training "
                "photos. --json and --output mark them as `unfamiliar`."
            )

    def _warn_of_skipped(self) -> None:
        for problem in self._held_back:
            log.warning(f"Skipped {problem}.")
        self._held_back.clear()
