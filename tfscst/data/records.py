"""Stores records from Python, such as a Hugging Face dataset's rows, as a dataset on disk."""

import hashlib
import io
import json
import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from PIL import ExifTags, Image

from tfscst.data.embedded import store_photo
from tfscst.data.kept_records import RECORDS_FILE, link_records
from tfscst.data.names import is_photo_name, split_name
from tfscst.data.readers.base import as_text
from tfscst.support.errors import InputError
from tfscst.support.files import absolute
from tfscst.support.leases import Lease

Records = Iterable[Mapping[str, Any]] | Mapping[str, Iterable[Mapping[str, Any]]]

_PNG_MODES = ("1", "L", "LA", "P", "RGB", "RGBA", "I;16")
_EXAMPLE = '{"image": "robin.jpg", "caption": "A robin"}'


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
    lease, digest = Lease(root / "unfinished"), hashlib.sha256()
    try:
        lease.scratch.mkdir()
        with (lease.scratch / RECORDS_FILE).open("wb") as file:
            for record in _stored_records(records, lease.scratch):
                line = json.dumps(record, default=str).encode() + b"\n"
                digest.update(line)
                file.write(line)
            if not file.tell():
                raise InputError(
                    "There are no records. A generator gives them only once: make it anew."
                )
        folder = root / digest.hexdigest()[:32]
        link_records(lease.scratch, folder)
        return folder / RECORDS_FILE
    except RecursionError:
        raise InputError("A record nests too deeply. Give each caption as a plain text.") from None
    finally:
        lease.release()


def _stored_records(records: Records, folder: Path) -> Iterator[dict[str, Any]]:
    """Yields the records as JSON can hold them. A record's own split wins over its mapping's."""
    by_split = records if isinstance(records, Mapping) else {"": records}
    for name, rows in by_split.items():
        for index, record in enumerate(rows if isinstance(rows, Iterable) else [rows]):
            if not isinstance(record, Mapping):
                of_split = f" of {name!r}" if name else ""
                raise InputError(
                    f"Record {index}{of_split} is {record!r:.60}, not a "
                    f"dictionary such as {_EXAMPLE}. Give a list of those, or a mapping from each "
                    'split to one; a DataFrame has `.to_dict("records")`.'
                )
            split = split_name(as_text(record.get("split")) or str(name))
            stored = {str(key): _stored(value, split, folder) for key, value in record.items()}
            yield stored | {"split": split} if split else stored


def _stored(value: Any, split: str, folder: Path) -> Any:
    """Returns a value with the photos in it written to files, and its paths made absolute."""
    if isinstance(value, np.ndarray) and value.dtype == np.uint8 and value.ndim in (2, 3):
        value = Image.fromarray(value[..., 0] if value.shape[2:] == (1,) else value)
    if isinstance(value, Image.Image):
        value = {"bytes": _encoded(value), "path": os.fsdecode(getattr(value, "filename", ""))}
    elif isinstance(value, bytes | bytearray | memoryview):
        value = {"bytes": value}
    if isinstance(value, Mapping):
        if isinstance(content := value.get("bytes"), bytes | bytearray | memoryview):
            path = store_photo(bytes(content), as_text(value.get("path")), split, folder)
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
    buffer, exif = io.BytesIO(), Image.Exif()
    if orientation := image.getexif().get(ExifTags.Base.Orientation):
        exif[ExifTags.Base.Orientation] = orientation
    kind = "PNG" if image.mode in _PNG_MODES else "TIFF"
    image.save(buffer, kind, exif=exif, compress_level=1)
    return buffer.getvalue()
