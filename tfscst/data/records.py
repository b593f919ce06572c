"""Turns the data that `fit` is given into settings, and stores records from Python on disk."""

import filecmp
import hashlib
import io
import json
import os
import re
import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, cast

import numpy as np
from PIL import ExifTags, Image

from tfscst.config.loading import data_overrides
from tfscst.config.settings import Config, with_paths
from tfscst.data.names import is_photo_name, split_name
from tfscst.data.pixels.photo import Unreadable, as_image
from tfscst.data.pixels.photo_files import read_header
from tfscst.data.readers.base import as_text
from tfscst.data.readers.rows import store_photo
from tfscst.runs.folder import RunFolder
from tfscst.support.cache_folder import Lease
from tfscst.support.errors import InputError
from tfscst.support.files import absolute, atomic

Records = Iterable[Mapping[str, Any]] | Mapping[str, Iterable[Mapping[str, Any]]]
GivenPaths = str | Path | Sequence[str | Path]
GivenData = GivenPaths | Records

_RECORDS_FILE = "records.jsonl"
_STORED_PATH = re.compile(rf".*/records/(?P<digest>[0-9a-f]{{32}})/{_RECORDS_FILE}", re.DOTALL)
_PNG_MODES = ("1", "L", "LA", "P", "RGB", "RGBA", "I;16")
_EXAMPLE = '{"image": "robin.jpg", "caption": "A robin"}'


def data_settings(
    data: GivenData | None,
    images: GivenPaths | None,
    features: str | Path | None,
    cache: Callable[[], Path],
) -> dict[str, Any]:
    """Returns overrides by dotted key. Records are first stored under the folder `cache()`."""
    paths = _as_paths(data)
    if paths is None:
        paths = [str(store_records(cast(Records, data), cache()))]
    folders = _as_paths(images) or []
    if len(folders) > 1 and len(folders) != len(paths):
        raise InputError("Give one --images for all of the datasets, or one for each --data.")
    overrides = data_overrides(
        path=paths[0] if paths else None, images=folders[0] if folders else None, features=features
    )
    more = [{"path": path} for path in paths[1:]]
    for settings, folder in zip(more, folders[1:], strict=False):
        settings["images"] = folder
    return overrides | ({"more_data": more} if more else {})


def store_records(records: Records, cache_root: Path) -> Path:
    """Writes `records` under `cache_root`, one at a time, and returns a path for `load_dataset`.

    The file's folder also holds the photos that were in memory. It is named by a hash of the
    records, so the same records give the same path.

    Args:
        records: Dictionaries, or a mapping from each split's name to such. Their keys are found as
            those of JSON records are. A photo is a path, a PIL image, an array of `uint8` pixels,
            a file's bytes, or `{"bytes": ..., "path": ...}`.
    """
    root = absolute(cache_root) / "records"
    lease = Lease(root / "unfinished")
    digest = hashlib.sha256()
    try:
        lease.scratch.mkdir()
        with (lease.scratch / _RECORDS_FILE).open("wb") as file:
            for record in _stored_records(records, lease.scratch):
                line = json.dumps(record, default=str).encode() + b"\n"
                digest.update(line)
                file.write(line)
            if not file.tell():
                raise InputError(
                    "There are no records. A generator gives them only once: make it anew."
                )
        folder = root / digest.hexdigest()[:32]
        _link_files(lease.scratch, folder)
        return folder / _RECORDS_FILE
    except RecursionError:
        raise InputError("A record nests too deeply. Give each caption as a plain text.") from None
    finally:
        lease.release()


def with_own_records(config: Config, run: RunFolder) -> Config:
    """Copies any stored records into the run, and returns the config that reads them there."""

    def in_run(path: str) -> str:
        stored = _STORED_PATH.fullmatch(path)
        if not stored:
            return path
        folder = absolute(run.records / stored["digest"])
        _link_files(Path(path).parent, folder)
        return str(folder / _RECORDS_FILE)

    return with_paths(config, in_run)


def _as_paths(given: object) -> list[str] | None:
    """Returns the given paths as a list, which is empty for None. Returns None for records."""
    if given is None:
        return []
    if isinstance(given, str | os.PathLike):
        return [str(given)]
    if isinstance(given, list | tuple) and given and isinstance(given[0], str | os.PathLike):
        return list(map(str, given))
    return None


def _link_files(source: Path, target: Path) -> None:
    """Makes `target` hold the files of `source`, which on one disk takes no further space."""
    for path in sorted(source.rglob("*")):  # the photos come before the file that lists them
        copy = target / path.relative_to(source)
        if path.is_file() and not (copy.is_file() and filecmp.cmp(path, copy)):
            with atomic(copy) as scratch:
                try:
                    scratch.hardlink_to(path)
                except OSError:
                    shutil.copy2(path, scratch)


def _stored_records(records: Records, folder: Path) -> Iterator[dict[str, Any]]:
    """Yields the records as JSON can hold them. A record's own split wins over its mapping's."""
    by_split = records if isinstance(records, Mapping) else {"": records}
    for name, rows in by_split.items():
        of_split = f" of {name!r}" if name else ""
        for index, record in enumerate(rows if isinstance(rows, Iterable) else [rows]):
            if not isinstance(record, Mapping):
                raise InputError(
                    f"Record {index}{of_split} is {record!r:.60}, not a "
                    f"dictionary such as {_EXAMPLE}. Give a list of those, or a mapping from each "
                    'split to one; a DataFrame has `.to_dict("records")`.'
                )
            split = split_name(as_text(record.get("split")) or str(name))
            try:
                stored = {str(key): _stored(value, split, folder) for key, value in record.items()}
            except Unreadable as error:
                raise InputError(f"The photo of record {index}{of_split}: {error}.") from None
            if split:
                stored["split"] = split
            yield stored


def _stored(value: Any, split: str, folder: Path) -> Any:
    """Returns a value with the photos in it written to files, and its paths made absolute."""
    if isinstance(value, np.ndarray) and value.dtype == np.uint8 and value.ndim in (2, 3):
        read_header(value)  # refuses a shape that is no photo's, such as one with its bands first
        value = as_image(value)
    if isinstance(value, Image.Image):
        value = {"bytes": _encoded(value), "path": os.fsdecode(getattr(value, "filename", ""))}
    elif isinstance(value, bytes | bytearray | memoryview):
        value = {"bytes": value}
    if isinstance(value, Mapping):
        if isinstance(value.get("bytes"), bytes | bytearray | memoryview):
            path = store_photo(bytes(value["bytes"]), as_text(value.get("path")), split, folder)
            return {"bytes": None, "path": path.relative_to(folder).as_posix()}
        return {str(key): _stored(item, split, folder) for key, item in value.items()}
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, list | tuple):
        return [_stored(item, split, folder) for item in value]
    if isinstance(value, os.PathLike) or (isinstance(value, str) and is_photo_name(value)):
        # A name that is no file here is left for `images` to find.
        path = absolute(os.fsdecode(value))
        return str(path) if os.path.isfile(path) else os.fsdecode(value)  # noqa: PTH113
    return value


def _encoded(image: Image.Image) -> bytes:
    """Encodes an image without loss. Its EXIF orientation is kept, and not applied."""
    exif = Image.Exif()
    orientation = image.getexif().get(ExifTags.Base.Orientation)
    if orientation:
        exif[ExifTags.Base.Orientation] = orientation
    buffer = io.BytesIO()
    kind = "PNG" if image.mode in _PNG_MODES else "TIFF"
    image.save(buffer, kind, exif=exif, compress_level=1)
    return buffer.getvalue()
