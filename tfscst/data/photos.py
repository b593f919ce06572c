"""Finds photos on disk: those that annotations name, and those in a folder."""

import os
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from tfscst.data.examples import Example
from tfscst.data.layouts import split_in_name
from tfscst.support.errors import InputError, some

_PHOTO_SUFFIXES = {
    *(".jpg", ".jpeg", ".png", ".gif", ".bmp", ".webp", ".tif", ".tiff", ".heic", ".heif", ".avif")
}
_NAMES_TRIED = 40
_is_file = os.path.isfile  # unlike Path.is_file, it never raises on an impossible name


def locate_photos(examples: Sequence[Example], root: Path, split: str | None) -> list[Example]:
    """Makes each example's `photo` absolute, and returns the examples whose photos are missing.

    One annotation file's photos share one folder, at most two levels under `root`. Choosing it
    once keeps `train/1.jpg` from being taken for `val/1.jpg`.
    """
    forms: tuple[Callable[[Path], Path], ...] = (lambda name: name, lambda name: Path(name.name))
    tried = [example.photo for example in examples[:: max(1, len(examples) // _NAMES_TRIED)]]
    children = _subfolders([root])
    ranked = []
    for depth, level in enumerate(([root], children, _subfolders(children))):
        for folder in level:
            for shortened, form in enumerate(forms):
                hits = sum(_is_file(folder / form(name)) for name in tried)
                named = split is not None and split_in_name(folder) == split
                ranked.append(((bool(hits) and named, hits, -shortened, -depth), folder, form))
    rank, folder, form = max(ranked, key=lambda entry: entry[0])
    if rank[1] and len(tied := [entry[1] for entry in ranked if entry[0] == rank]) > 1:
        raise InputError(f"The photos' names fit several folders ({some(tied)}). Choose: --images.")
    for example in examples:
        example.photo = folder / form(example.photo)
    return [example for example in examples if not _is_file(example.photo)]


def list_photos(paths: Iterable[str | Path]) -> dict[Path, str]:
    """Expands files and folders into each photo's path and a name that no other photo has."""
    names: dict[Path, str] = {}
    for path in (Path(path).expanduser() for path in paths):
        if path.is_dir():
            found = {
                photo: photo.relative_to(path).as_posix()
                for photo in sorted(path.rglob("*"))
                if photo.suffix.lower() in _PHOTO_SUFFIXES and not photo.name.startswith(".")
            }
            if not found:
                raise InputError(f"{path}: the folder holds no photos.")
            names |= found
        elif path.exists():
            names[path] = path.name
        else:
            raise InputError(f"{path}: no such photo or folder. Check the path.")
    if len(set(names.values())) < len(names):
        return {photo: str(photo) for photo in names}
    return names


def _subfolders(folders: list[Path]) -> list[Path]:
    return sorted(
        Path(entry.path)
        for folder in folders
        if os.access(folder, os.R_OK | os.X_OK)
        for entry in os.scandir(folder)
        if entry.is_dir() and not entry.name.startswith(".")
    )
