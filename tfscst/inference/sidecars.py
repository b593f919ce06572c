"""Writes captions as `photo.txt` beside their photos, and tells which photos have a caption."""

import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from tfscst.data.run_datasets import evaluation_data
from tfscst.inference.caption_file import Record
from tfscst.inference.photo_stream import NamedPhoto
from tfscst.runs.model_refs import ModelRef
from tfscst.support.cache_folder import cache_folder, file_digests
from tfscst.support.errors import InputError, short_list
from tfscst.support.files import absolute, file_digest
from tfscst.support.signals import interrupts_deferred
from tfscst.support.terminal import log, muted

_SUFFIXES = (".txt", ".TXT", ".caption")


def has_sidecar(named: NamedPhoto) -> bool:
    photo = named.photo
    if not isinstance(photo, Path):
        return False
    names = (stem + suffix for stem in (photo.stem, photo.name) for suffix in _SUFFIXES)
    return any(os.path.exists(photo.with_name(name)) for name in names)  # noqa: PTH110


def has_caption_test(model: ModelRef) -> Callable[[NamedPhoto], bool]:
    """Returns a test of whether a photo has a sidecar, or is in the model's dataset by any name."""
    digests = set()
    if model.config.data.path and not model.config.data.features:
        try:
            with muted():
                photos = [example.photo for example in evaluation_data(model).captioned]
        except InputError as error:
            raise InputError(f"--skip-captioned needs the run's dataset. {error}") from None
        digests = set(file_digests(photos, cache_folder(model.config.cache_dir)).values())

    def has_caption(named: NamedPhoto) -> bool:
        if has_sidecar(named):
            return True
        if digests and isinstance(named.photo, Path) and named.photo.is_file():
            with suppress(OSError):  # captioning reports an unreadable photo
                return file_digest(named.photo) in digests
        return False

    return has_caption


class SidecarWriter:
    """Adds a sidecar to each photo that has none."""

    def __init__(self, model: ModelRef) -> None:
        sources = (data.path for data in (model.config.data, *model.config.more_data))
        self._datasets = [Path(path) for path in sources if path and Path(path).is_dir()]
        self._num_written = 0
        self._left: list[str] = []

    def add(self, photos: Sequence[NamedPhoto], records: Sequence[Record]) -> None:
        for named, record in zip(photos, records, strict=True):
            if "error" in record or not isinstance(named.photo, Path):
                continue
            if not has_sidecar(named) and _create(named.photo.with_suffix(".txt"), record["text"]):
                self._num_written += 1
                self._warn_if_in_dataset(absolute(named.photo))
            else:
                self._left.append(named.name)

    def _warn_if_in_dataset(self, photo: Path) -> None:
        for folder in filter(photo.is_relative_to, list(self._datasets)):
            self._datasets.remove(folder)
            log.warning(
                f"{folder} is the run's dataset, where the model's sidecars will pass for people's "
                "captions. Correct or move them before you train or evaluate on that folder."
            )

    def finish(self) -> None:
        """Tells the user what was written."""
        log.info(f"Sidecars written: {self._num_written:,}.")
        if self._left:
            log.info(f"These have a sidecar, which is left as it is: {short_list(self._left)}.")


def _create(path: Path, caption: str) -> bool:
    """Writes a new file whole or not at all. Returns False if the name is taken."""
    with interrupts_deferred():
        try:
            file = path.open("x", encoding="utf-8")
        except FileExistsError:
            return False
        try:
            with file:
                file.write(caption + "\n")
        except OSError as error:  # an empty file would pass for a caption from then on
            path.unlink()
            error.filename = str(path)
            raise
    return True
