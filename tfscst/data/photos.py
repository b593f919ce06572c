"""Finds photos on disk: those that annotations name, and those in a folder."""

import os
import re
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from tfscst.data.examples import Example, ImageId
from tfscst.data.layouts import split_in_name
from tfscst.support.errors import InputError, some
from tfscst.support.files import user_path
from tfscst.support.terminal import log

_PHOTO_SUFFIX = re.compile(
    r"\.(jpe?g|jpe|jfif|jp2|png|gif|bmp|webp|tiff?|hei[cf]|avif|p[bgpn]m|tga)", re.IGNORECASE
)
FEATURES_SUFFIX = re.compile(r"\.np[yz]", re.IGNORECASE)
_COCO_NAME = re.compile(r"(?:COCO_[a-z]+\d{4}_)?(\d{12})\.\w+")
_CLUTTER = re.compile(r"\..*|thumbs\.db|desktop\.ini", re.IGNORECASE)
_NAMES_TRIED = 40
_is_file = os.path.isfile  # unlike Path.is_file, it never raises on an impossible name


def locate_photos(examples: Sequence[Example], root: Path, split: str | None) -> list[Example]:
    """Makes each example's `photo` absolute, and returns the examples whose photos are missing.

    One annotation file's photos share one folder, at most two levels under `root`. Choosing it
    once keeps `train/1.jpg` from being taken for `val/1.jpg`.
    """
    forms: list[Callable[[Path], Path]] = [lambda name: name]
    written = {example.photo for example in examples}
    if len({name.name for name in written}) == len(written):  # else cats/1.jpg becomes dogs/1.jpg
        forms.append(lambda name: Path(name.name))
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


def list_photos(paths: Iterable[str | Path], as_features: bool = False) -> dict[Path, str]:
    """Expands files and folders into each photo's path and a name that no other photo has."""
    names: dict[Path, str] = {}
    for path in map(user_path, paths):
        if path.is_dir():
            names |= {
                photo: photo.relative_to(path).as_posix()
                for photo in _photos_under(path, as_features)
            }
        elif path.exists():
            names[path] = path.name
        else:
            raise InputError(f"{path}: no such photo or folder. Check the path.")
    if len(set(names.values())) < len(names):
        return {photo: str(photo) for photo in names}
    return names


def result_ids(names: Sequence[str]) -> Sequence[ImageId]:
    """If the files have COCO's names, returns their numbers: the official scorer needs those."""
    numbers = [int(found[1]) for it in names if (found := _COCO_NAME.fullmatch(Path(it).name))]
    return numbers if len(set(numbers)) == len(names) else names


def _photos_under(folder: Path, as_features: bool) -> list[Path]:
    listed = sorted(
        it for it in folder.rglob("*") if not (it.is_dir() or _CLUTTER.fullmatch(it.name))
    )
    suffix = FEATURES_SUFFIX if as_features else _PHOTO_SUFFIX
    if not (photos := [path for path in listed if suffix.fullmatch(path.suffix)]):
        wanted = ".npy or .npz files, which this run reads" if as_features else "photos"
        raise InputError(f"{folder}: the folder holds no {wanted}.")
    if others := sorted(set(listed) - set(photos)):
        log.info(f"Left out, because their names are not photos': {some(others)}.")
    return photos


def _subfolders(folders: list[Path]) -> list[Path]:
    return sorted(
        Path(entry.path)
        for folder in folders
        if os.access(folder, os.R_OK | os.X_OK)
        for entry in os.scandir(folder)
        if entry.is_dir() and not entry.name.startswith(".")
    )
