"""Turns what users give to be captioned into a stream of named photos."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain
from os import PathLike
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
from PIL import Image

from tfscst.data.examples import ImageId
from tfscst.data.photo_listing import list_photos, result_ids
from tfscst.data.pixels.photo import Photo, Unreadable
from tfscst.support.errors import InputError

GivenPhoto = str | PathLike[str] | bytes | IO[bytes] | Image.Image | np.ndarray
_MOST_BYTES_A_CHUNK = 100_000_000
_BYTES_A_PIXEL = 4
_KINDS = "a path, a Pillow image, a NumPy array, a file's bytes or a file opened with 'rb'"


class NamedPhoto(NamedTuple):
    image_id: ImageId
    name: str
    """A name that no other photo of the stream has."""
    photo: Photo | Unreadable

    @property
    def path(self) -> str | None:
        return str(self.photo) if isinstance(self.photo, Path) else None


@dataclass
class ArrivingPaths:
    """Lines of text, each a path, whose photos must be captioned without waiting for the next."""

    lines: Iterable[str]


@dataclass
class PhotoStream:
    """The photos to caption. Those in memory are taken from their iterable only when needed."""

    photos: Iterable[NamedPhoto]
    count: int | None = None
    """It is known if all of the photos are files, and `photos` is then a list."""
    is_live: bool = False
    at_hand: Iterable[Photo] = ()
    """The photos that can be looked at beforehand, without using them up."""

    @classmethod
    def of(cls, given: Any, as_features: bool) -> "PhotoStream":
        """Takes one `GivenPhoto` or folder, an iterable of them, or `ArrivingPaths`."""
        if isinstance(given, ArrivingPaths):
            return cls(_arriving(given.lines, as_features), is_live=True)
        items = _as_iterator(given)
        paths: list[str | PathLike[str]] = []
        for item in items:
            if not isinstance(item, str | PathLike):
                _check_kind(item, len(paths))
                return cls(_mixed(chain(paths, [item], items), as_features), at_hand=_listed(given))
            paths.append(item)
        names = list_photos(map(Path, paths), as_features)
        ids = result_ids(list(names.values()))
        return cls(list(map(NamedPhoto, ids, names.values(), names)), len(names), at_hand=names)


def chunks(photos: Iterable[NamedPhoto], size: int) -> Iterator[list[NamedPhoto]]:
    """Yields lists of `size` photos, or of fewer if those in memory are large."""
    chunk, held = [], 0
    for named in photos:
        chunk.append(named)
        held += _bytes_held(named.photo)
        if len(chunk) == size or held > _MOST_BYTES_A_CHUNK:
            yield chunk
            chunk, held = [], 0
    if chunk:
        yield chunk


def _as_iterator(given: Any) -> Iterator[Any]:
    is_one_array = isinstance(given, np.ndarray) and given.ndim < 4 and given.dtype.kind in "biuf"
    is_one = isinstance(given, str | PathLike | bytes | bytearray | memoryview | Image.Image)
    if is_one or is_one_array or hasattr(given, "read") or not isinstance(given, Iterable):
        return iter([given])
    return iter(given)


def _listed(given: Any) -> Iterator[Photo]:
    for item in _as_iterator(given) if isinstance(given, list | tuple | np.ndarray) else ():
        if isinstance(item, str | PathLike):
            yield from list_photos([Path(item)])
        elif isinstance(item, Photo):
            yield item


def _check_kind(item: object, index: int) -> None:
    in_memory = bytes | bytearray | memoryview | Image.Image | np.ndarray
    if not (isinstance(item, in_memory) or hasattr(item, "read")):
        raise InputError(f"Photo {index} is of type {type(item).__name__}. Give {_KINDS}.")


def _mixed(items: Iterable[Any], as_features: bool) -> Iterator[NamedPhoto]:
    """Names each file by its path, and each photo in memory by its place among the items."""
    for index, item in enumerate(items):
        if isinstance(item, str | PathLike):
            yield from _files_at(Path(item), as_features)
        else:
            _check_kind(item, index)
            yield NamedPhoto(index, str(index), _snapshot(item, index))


def _arriving(lines: Iterable[str], as_features: bool) -> Iterator[NamedPhoto]:
    for line in lines:
        if path := line.rstrip("\r\n"):
            try:
                yield from _files_at(Path(path), as_features)
            except (InputError, OSError, ValueError) as error:  # one bad line ends no service
                yield NamedPhoto(path, path, Unreadable(str(error).removeprefix(f"{path}: ")))


def _files_at(path: Path, as_features: bool) -> list[NamedPhoto]:
    return [NamedPhoto(str(file), str(file), file) for file in list_photos([path], as_features)]


def _snapshot(item: Any, index: int) -> Photo | Unreadable:
    """Returns a copy, because the iterable may close or reuse an item once it gives the next."""
    try:
        if isinstance(item, Image.Image | np.ndarray):
            return item.copy()
        data = item.read() if hasattr(item, "read") else item
    except UnicodeDecodeError:
        data = ""
    except Exception as error:  # Pillow's decoders raise errors of many kinds
        return Unreadable(f"it cannot be read ({error})")
    if isinstance(data, str):
        raise InputError(f"Photo {index} is a file that is open as text. Open it with 'rb'.")
    return bytes(data)


def _bytes_held(photo: Photo | Unreadable) -> int:
    if isinstance(photo, Image.Image):
        return photo.width * photo.height * _BYTES_A_PIXEL
    if isinstance(photo, np.ndarray):
        return photo.nbytes
    return len(photo) if isinstance(photo, bytes) else 0
