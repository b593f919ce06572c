"""Supplies features that were made elsewhere, in place of an encoder.

They lie in NumPy files or bottom-up-attention TSV. Images may have different numbers of regions.
"""

import base64
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tfscst.data.examples import Example
from tfscst.data.locating import is_feature_table
from tfscst.data.names import FEATURES_SUFFIX
from tfscst.data.photo_listing import why_unopenable
from tfscst.data.pixels.photo import Photo, Unreadable
from tfscst.features.source import Encoded, NotFinite, Source
from tfscst.support import files
from tfscst.support.allocator import without_garbage_collection
from tfscst.support.cache_folder import change_stamp, file_digests, memo_path, remember
from tfscst.support.errors import InputError, short_list
from tfscst.support.terminal import Events, progress

_NPZ_KEY = "feat"
_TSV_COLUMNS = ("image_id", "image_w", "image_h", "num_boxes", "boxes", "features")
_MEGABYTE = 10**6
_SAMPLE_SIZE = 20
# This matches what comes before the number in a name such as COCO_val2014_000000000042.
_NUMBER_PREFIX = re.compile(r"^(COCO_\w+_)?0*(?=\d+$)")
# These are the ways in which features may be named after their examples.
_NAME_KINDS: dict[str, Callable[[Example], str]] = {
    "file names": lambda example: example.photo.name,
    "names without extension": lambda example: example.photo.stem,
    "ids": lambda example: str(example.id),
    "numbers": lambda example: _NUMBER_PREFIX.sub("", example.photo.stem),
}


class StoredFeatures(NamedTuple):
    """Says where one image's features are stored: in a NumPy file, or in a row of a TSV file.

    Attributes:
        name: the file's name without its extension, or the row's `image_id`.
        offset: where the row starts in the TSV file, in bytes. It is None for a NumPy file.
        digest: a hash of the row. It is None for a NumPy file.
    """

    path: Path
    name: str
    offset: int | None = None
    digest: str | None = None

    def read(self) -> np.ndarray:
        """Returns the features as [regions, size], or raises `Unreadable`."""
        reason = why_unopenable(self.path)
        if reason:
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


def _list_rows(path: Path, cache_root: Path) -> list[StoredFeatures]:
    """Returns the name, offset and digest of each row of a TSV file of features.

    COCO's files are tens of gigabytes, so the list is remembered under `cache_root`.
    """
    memo_file = memo_path(path, cache_root)
    stamp = change_stamp(path)
    with suppress(InputError, KeyError, TypeError, ValueError):
        memo = files.read_json(memo_file)
        if memo["stamp"] == stamp:
            return [StoredFeatures(path, *row) for row in memo["rows"]]
    rows = []
    offset = 0
    megabytes = path.stat().st_size // _MEGABYTE
    with path.open("rb") as file, progress("Listing features, MB", megabytes) as bar:
        for line in file:
            name = line[:1000].partition(b"\t")[0].decode("utf-8-sig", "replace").strip()
            if name and name != _TSV_COLUMNS[0]:
                rows.append((name, offset, files.bytes_digest(line)))
            bar.advance((offset + len(line)) // _MEGABYTE - offset // _MEGABYTE)
            offset += len(line)
    remember(memo_file, {"stamp": stamp, "rows": rows})
    return [StoredFeatures(path, *row) for row in rows]


class ReadyFeatures(Source):
    """Finds each example's features under `path`, by the image's name or id.

    Given a `size`, it reads `path` only when examples are asked for, so a trained run can caption
    new files after its training features are gone.

    Args:
        path: a folder of `.npy`, `.npz` or `.tsv` files, or one `.tsv` file.
        size: the number of values in one feature. The default is the commonest in a sample of the
            stored features.
    """

    name = "ready-made features"
    num_regions = None

    def __init__(self, path: Path, cache_root: Path, size: int | None = None) -> None:
        self._path = path
        self._cache_root = cache_root
        self._matched: dict[Path, StoredFeatures] = {}
        self.size = size or self._usual_shape[1]
        self.weights_digest = f"ready-made, of size {self.size}"

    @property
    def usual_regions(self) -> int:  # type: ignore[override]
        return self._usual_shape[0]

    @property
    def identity(self) -> dict[str, int | str | None]:
        return {"weights": self.weights_digest, "image_size": None, "grid": None, "size": self.size}

    def digests(
        self, examples: Sequence[Example], cache_root: Path, events: Events | None = None
    ) -> list[str | Unreadable]:
        items = self._match(examples)
        numpy_files = [item.path for item in items if item and not item.digest]
        by_file = file_digests(numpy_files, cache_root, events)
        digests: list[str | Unreadable] = []
        for example, item in zip(examples, items, strict=True):
            digest = (item.digest or by_file.get(item.path)) if item else None
            if item and digest:
                self._matched[example.photo] = item
                digests.append(digest)
            else:
                problem = f"{self._path} has no features for the id {example.id} or that name"
                digests.append(Unreadable(problem))
        return digests

    def mark_lacking(self, examples: Sequence[Example]) -> None:
        """Sets `lost` on each example that has no features, to a message that says so."""
        for example, item in zip(examples, self._match(examples), strict=True):
            if not item:
                example.lost = f"{self._path} has no features for {example.name}"

    def encode_examples(self, examples: Sequence[Example]) -> Iterator[Encoded | Unreadable]:
        return (self._encode(self._matched[example.photo]) for example in examples)

    def encode_files(self, photos: Sequence[Photo]) -> Iterator[Encoded | Unreadable]:
        for path in photos:
            if isinstance(path, Path) and FEATURES_SUFFIX.fullmatch(path.suffix):
                yield self._encode(StoredFeatures(path, path.stem))
            else:
                yield Unreadable("the run was trained on ready-made features, so give .npy or .npz")

    def _encode(self, item: StoredFeatures) -> Encoded | Unreadable:
        """Returns the regions' mean [size] and the regions [regions, size], or why it cannot."""
        try:
            regions = item.read()
        except Unreadable as problem:
            return problem
        if regions.shape[1] != self.size:
            return Unreadable(
                f"{item.path} has features of size {regions.shape[1]}, not {self.size}"
            )
        with np.errstate(over="ignore", invalid="ignore"):
            mean = regions.mean(axis=0, dtype=np.float64).astype(np.float16)
            regions = regions.astype(np.float16)
        if not np.isfinite(regions).all():
            return NotFinite(f"{item.path} holds NaN, or values too large for float16")
        return mean, regions

    def _match(self, examples: Sequence[Example]) -> list[StoredFeatures | None]:
        """Returns where each example's features are stored, or None for one that has none.

        All examples are matched by one kind of name: the kind that finds the most features.

        Raises:
            InputError: if two kinds tie but disagree, or two photos match the same features.
        """
        by_kind = {
            kind: [self._named(name_of(example)) for example in examples]
            for kind, name_of in _NAME_KINDS.items()
        }
        match_counts = {kind: len(examples) - items.count(None) for kind, items in by_kind.items()}
        best = max(match_counts, key=match_counts.__getitem__)
        for kind, items in by_kind.items():
            is_tie = match_counts[kind] == match_counts[best]
            if best != "file names" and is_tie and items != by_kind[best]:
                raise InputError(
                    f"data.features: the names in {self._path} fit both the images' {best} and "
                    f"their {kind}, which differ. Name each like its photo, as in 1.jpg.npy."
                )
        owners: dict[StoredFeatures, Path] = {}
        for example, item in zip(examples, by_kind[best], strict=True):
            if item and owners.setdefault(item, example.photo) != example.photo:
                raise InputError(
                    f"data.features: '{item.name}' fits both {owners[item]} and {example.photo}. "
                    "Name the features by the images' ids."
                )
        return by_kind[best]

    def _named(self, name: str) -> StoredFeatures | None:
        """Returns the features that have this name, if any. Different ones may not share it."""
        items = self._by_name.get(name, [])
        # COCO's TSV files repeat a few rows.
        if len(items) > 1 and len({item.digest or item.path for item in items}) > 1:
            raise InputError(
                f"Several features are named '{name}', in {short_list(it.path for it in items)}. "
                "Keep one, or name a narrower folder in data.features."
            )
        return items[0] if items else None

    @cached_property
    @without_garbage_collection()
    def _by_name(self) -> dict[str, list[StoredFeatures]]:
        """Lists all the NumPy files and TSV rows under the path, by name."""
        if not self._path.exists():
            raise InputError(f"data.features: {self._path} does not exist. Check the path.")
        by_name = defaultdict(list)
        paths = self._path.rglob("[!.]*") if self._path.is_dir() else [self._path]
        for path in sorted(filter(Path.is_file, paths), key=str):  # a named pipe would hang
            if FEATURES_SUFFIX.fullmatch(path.suffix):
                by_name[path.stem].append(StoredFeatures(path, path.stem))
            elif is_feature_table(path):
                for row in _list_rows(path, self._cache_root):
                    by_name[row.name].append(row)
        if not by_name:
            raise InputError(f"data.features: {self._path} holds no .npy, .npz or .tsv features.")
        return by_name

    @cached_property
    def _usual_shape(self) -> tuple[int, int]:
        """The mean number of regions and the commonest size, in a sample of the features."""
        items = [namesakes[0] for namesakes in self._by_name.values()]
        shapes = []
        problem = None
        for item in items[:: max(1, len(items) // _SAMPLE_SIZE)]:
            try:
                shapes.append(item.read().shape)
            except Unreadable as error:
                problem = error
        if not shapes:
            raise InputError(f"data.features: {problem}.")
        region_counts, sizes = zip(*shapes, strict=True)
        return round(np.mean(region_counts)), max(sizes, key=sizes.count)
