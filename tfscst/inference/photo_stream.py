"""Turns what users give to be captioned into a stream of named photos."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, filterfalse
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
_InMemory = bytes | bytearray | memoryview | Image.Image | np.ndarray
_MAX_CHUNK_BYTES = 100_000_000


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
    listed: Sequence[NamedPhoto] = ()
    """The same photos, if they are all files and so are known beforehand."""
    at_hand: Iterable[Photo] = ()
    """The photos that can be looked at beforehand, without using them up."""
    is_live: bool = False
    """Whether they are `ArrivingPaths`."""

    @property
    def paths(self) -> list[str]:
        """The paths of the listed photos."""
        return [str(named.photo) for named in self.listed]

    def without(self, is_unwanted: Callable[[NamedPhoto], bool]) -> "PhotoStream":
        """Returns the other photos, under the names that they have here."""
        wanted = filterfalse(is_unwanted, self.photos)
        if not self.listed:
            return replace(self, photos=wanted)
        listed = list(wanted)
        return replace(self, photos=listed, listed=listed)

    @classmethod
    def of(cls, given: Any, as_features: bool) -> "PhotoStream":
        """Takes one `GivenPhoto` or folder, an iterable of them, or `ArrivingPaths`."""
        if isinstance(given, ArrivingPaths):
            return cls(_arriving(given.lines, as_features), is_live=True)
        items = _as_iterator(given)
        paths: list[str | PathLike[str]] = []
        for item in items:
            if not isinstance(item, str | PathLike):
                _check_type(item, len(paths))
                photos = _mixed(chain(paths, [item], items), as_features)
                return cls(photos, at_hand=_at_hand(given))
            paths.append(item)
        names = list_photos(map(Path, paths), as_features)
        ids = result_ids(list(names.values()))
        listed = [NamedPhoto(id_, names[path], path) for id_, path in zip(ids, names, strict=True)]
        return cls(listed, listed=listed, at_hand=list(names))


def chunks(photos: Iterable[NamedPhoto], size: int) -> Iterator[list[NamedPhoto]]:
    """Yields lists of `size` photos, or of fewer if those in memory are large."""
    chunk = []
    for named in photos:
        chunk.append(named)
        if len(chunk) == size or sum(_bytes_held(each.photo) for each in chunk) > _MAX_CHUNK_BYTES:
            yield chunk
            chunk = []
    if chunk:
        yield chunk


def _as_iterator(given: Any) -> Iterator[Any]:
    if isinstance(given, np.ndarray):
        is_one_photo = given.ndim < 4 and given.dtype.kind in "biuf"
    else:
        is_one_photo = isinstance(given, str | PathLike | _InMemory) or hasattr(given, "read")
    return iter([given] if is_one_photo or not isinstance(given, Iterable) else given)


def _at_hand(given: Any) -> Iterator[Photo]:
    if isinstance(given, list | tuple | np.ndarray):  # other iterables may be read only once
        for item in _as_iterator(given):
            if isinstance(item, str | PathLike):
                yield from list_photos([Path(item)])
            elif isinstance(item, Photo):
                yield item


def _check_type(item: object, index: int) -> None:
    if not (isinstance(item, _InMemory) or hasattr(item, "read")):
        raise InputError(
            f"Photo {index} is of type {type(item).__name__}. Give a path, a Pillow image, a NumPy "
            "array, a file's bytes or a file opened with 'rb'."
        )


def _mixed(items: Iterable[Any], as_features: bool) -> Iterator[NamedPhoto]:
    """Names each file by its path, and each photo in memory by its place among the items."""
    for index, item in enumerate(items):
        if isinstance(item, str | PathLike):
            yield from _files_at(Path(item), as_features)
        else:
            _check_type(item, index)
            yield NamedPhoto(index, str(index), _copy_of(item, index))


def _arriving(lines: Iterable[str], as_features: bool) -> Iterator[NamedPhoto]:
    paths = (line.rstrip("\r\n") for line in lines)
    for path in filter(None, paths):
        try:
            yield from _files_at(Path(path), as_features)
        except (InputError, OSError, ValueError) as error:  # the next lines are still answered
            yield NamedPhoto(path, path, Unreadable(str(error).removeprefix(f"{path}: ")))


def _files_at(path: Path, as_features: bool) -> list[NamedPhoto]:
    return [NamedPhoto(str(file), str(file), file) for file in list_photos([path], as_features)]


def _copy_of(item: Any, index: int) -> Photo | Unreadable:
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
        return 4 * photo.width * photo.height
    if isinstance(photo, np.ndarray):
        return photo.nbytes
    return len(photo) if isinstance(photo, bytes) else 0
