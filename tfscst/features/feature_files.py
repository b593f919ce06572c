"""Reads features that were made elsewhere: NumPy files, and bottom-up-attention TSV."""

import base64
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tfscst.data.pixels.photo import Unreadable, why_unopenable
from tfscst.support import files
from tfscst.support.errors import InputError
from tfscst.support.memos import change_stamp, memo_path, remember
from tfscst.support.terminal import progress

_NPZ_KEY = "feat"
_TSV_COLUMNS = ("image_id", "image_w", "image_h", "num_boxes", "boxes", "features")
_MEGABYTE = 10**6


class StoredFeatures(NamedTuple):
    """Says where one image's features are stored: in a NumPy file, or in a row of a TSV file.

    Attributes:
        name: the file's name without its extension, or the row's `image_id`.
        offset: where the row starts in the TSV file, in bytes. It is None for a NumPy file.
        digest: a hash of the row. It is None for a NumPy file.
    """

    name: str
    path: Path
    offset: int | None = None
    digest: str | None = None

    def read(self) -> np.ndarray:
        """Returns the features as [regions, size], or raises `Unreadable`."""
        if reason := why_unopenable(self.path):
            raise Unreadable(f"{self.path}: {reason}")
        try:
            values = _read_array(self.path) if self.offset is None else self._read_row(self.offset)
        except OSError as error:
            raise Unreadable(f"{self.path}: {error.strerror or 'it is damaged'}") from None
        if values.dtype.kind not in "fiu" or not values.size or values.ndim not in (1, 2, 3, 4):
            raise Unreadable(f"{self.path} holds {values.dtype} {values.shape}, not features")
        return values.reshape(-1, values.shape[-1])

    def _read_row(self, offset: int) -> np.ndarray:
        """Returns the features [boxes, size] of the TSV row that starts at `offset`."""
        with self.path.open("rb") as file:
            file.seek(offset)
            fields = file.readline().rstrip().split(b"\t")
        try:
            row = dict(zip(_TSV_COLUMNS, fields, strict=True))
            # Python 3 ports of the script write b'...' around the Base64.
            encoded = row["features"].removeprefix(b"b'").removesuffix(b"'")
            values = np.frombuffer(base64.b64decode(encoded, validate=True), "<f4")
            return values.reshape(max(0, int(row["num_boxes"])), -1)
        except ValueError:
            raise Unreadable(
                f"the row '{self.name}' of {self.path} is cut short, or its columns are not "
                + ", ".join(_TSV_COLUMNS)
            ) from None


def _read_array(path: Path) -> np.ndarray:
    """Returns a `.npy` file's array, or a `.npz` file's array named `feat`, or its only one."""
    try:
        stored = np.load(path, allow_pickle=False)
        if isinstance(stored, np.ndarray):
            return stored
        with stored:
            names = stored.files
            if _NPZ_KEY in names or len(names) == 1:
                return np.asarray(stored[_NPZ_KEY if _NPZ_KEY in names else names[0]])
    except OSError:
        raise
    except Exception:  # NumPy, zipfile and zlib all raise their own
        raise Unreadable(f"{path} is not a whole .npy or .npz file of numbers") from None
    raise Unreadable(
        f"{path} has no array named '{_NPZ_KEY}', only {', '.join(names) or 'nothing'}"
    )


def list_rows(path: Path, cache_root: Path) -> list[StoredFeatures]:
    """Returns the name, offset and digest of each row of a TSV file of features.

    COCO's files are tens of gigabytes, so the list is remembered under `cache_root`.
    """
    memo_file, stamp = memo_path(path, cache_root), change_stamp(path)
    with suppress(InputError, KeyError, TypeError, ValueError):
        if (memo := files.read_json(memo_file))["stamp"] == stamp:
            return [
                StoredFeatures(name, path, offset, digest) for name, offset, digest in memo["rows"]
            ]
    rows, offset = [], 0
    with (
        path.open("rb") as file,
        progress("Listing features, MB", path.stat().st_size // _MEGABYTE) as bar,
    ):
        for line in file:
            name = line[:1000].partition(b"\t")[0].decode("utf-8-sig", "replace").strip()
            if name and name != _TSV_COLUMNS[0]:
                rows.append(StoredFeatures(name, path, offset, files.bytes_digest(line)))
            bar.advance((offset + len(line)) // _MEGABYTE - offset // _MEGABYTE)
            offset += len(line)
    listing = [(row.name, row.offset, row.digest) for row in rows]
    remember(memo_file, {"stamp": stamp, "rows": listing})
    return rows
