"""Captions a stream of photos, chunk by chunk, so that memory does not grow with their number."""

from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

from tfscst.config.decoding import DecodingOptions
from tfscst.data.run_datasets import input_files
from tfscst.delivery.loader import ModelLoader
from tfscst.delivery.output import OutputFile, check_replaceable
from tfscst.delivery.photos import NamedPhoto, PhotoStream, chunks
from tfscst.features.source import Unreadable
from tfscst.runs.model_refs import ModelRef
from tfscst.runs.outputs import check_harmless, check_writable
from tfscst.support.errors import InputError, some
from tfscst.support.files import file_digest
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

    def __post_init__(self) -> None:
        """Refuses outputs that cannot be written, or would do harm."""
        listed = list(self.stream.photos) if self.stream.count else []
        photos = [named.path for named in listed if named.path]
        if self.output:
            if self.attention_weights:
                raise InputError("--output has no column for --attention-weights. Choose one.")
            check_table_name(self.output, "--output")
            inputs = input_files(member.config for member in self.members)
            check_writable(self.output, "--output", chain(photos, inputs))
            check_replaceable(self.output)
        if self.figures:
            if any(member.config.data.features for member in self.members):
                raise InputError(
                    "--attention draws on photos, but the run reads ready-made features."
                )
            check_writable(self.figures / "figure.png", "--attention")
            check_harmless(filter(None, map(self._figure_path, listed)), "--attention", photos)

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

        count, photos, done = self.stream.count, self.stream.photos, 0
        size = min(_PHOTOS_A_BATCH, model.writer(settings).batch_size, count or _PHOTOS_A_BATCH)
        size = 1 if self.stream.is_live else size
        lists_all = bool(self.top or settings.options.sample > 1)
        output = OutputFile(self.output, self._identity(settings)) if self.output else None
        problems = _Problems(self.stream.is_live)
        with output.writing() if output else nullcontext():
            if output:
                photos = output.skip_done(photos, keeps_all=self.stream.is_live)
                done = output.done
            with (
                nullcontext() if self.stream.is_live else progress("Captioning", count, done) as bar
            ):
                for chunk in chunks(photos, size):
                    figures = list(map(self._figure_path, chunk)) if self.figures else None
                    results = predictions(
                        model, chunk, size, settings, lists_all, figures, with_weights
                    )
                    records = list(map(problems.record, chunk, results))
                    if output:
                        output.add(chunk, [None if "error" in each else each for each in records])
                    yield from (
                        each for each in records if self.stream.is_live or "error" not in each
                    )
                    if bar:
                        bar.advance(len(chunk))
            problems.report(any_done=bool(done))

    def _figure_path(self, named: NamedPhoto) -> Path | None:
        # A name may be a whole path, and must not lead out of the folder.
        path = Path(named.name)
        parts = [part.replace("..", "__") for part in path.parts if part != path.anchor]
        return self.figures and Path(f"{self.figures.joinpath(*parts)}.png")

    def _identity(self, settings: object) -> object:
        """Returns everything but the photos that decides the records."""
        models = [
            (member.weights and file_digest(member.weights), repr(member.config.encoder))
            for member in self.members
        ]
        decoders = [repr(member.config.decoder) for member in self.members]
        return [models, decoders, repr(settings), self.top, str(self.figures)]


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
