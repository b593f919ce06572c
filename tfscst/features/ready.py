"""Supplies features that were made elsewhere, in place of an encoder.

Images may have different numbers of regions.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from pathlib import Path

import numpy as np

from tfscst.data.examples import Example
from tfscst.data.feature_search import is_feature_table
from tfscst.data.names import FEATURES_SUFFIX
from tfscst.data.pixels.photo import Photo, Unreadable
from tfscst.features.feature_files import StoredFeatures, list_rows
from tfscst.features.source import Encoded, NotFinite, Source
from tfscst.support.errors import InputError, some
from tfscst.support.events import Events
from tfscst.support.garbage import without_garbage_collection
from tfscst.support.memos import file_digests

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


class ReadyFeatures(Source):
    """Finds each example's features under `path`, by the image's name or id.

    Given a `size`, it reads `path` only when examples are asked for, so a trained run can caption
    new files after its training features are gone.

    Args:
        path: a folder of `.npy`, `.npz` or `.tsv` files, or one `.tsv` file.
        size: the number of values in one feature. The default is the commonest in a sample of the
            stored features.
    """

    locations = None

    def __init__(self, path: Path, cache_root: Path, size: int | None = None) -> None:
        self._path, self._cache_root, self.name = path, cache_root, "ready-made features"
        self._matched: dict[Path, StoredFeatures | None] = {}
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
        self._matched |= zip((example.photo for example in examples), items, strict=True)
        numpy_files = [item.path for item in items if item and not item.digest]
        by_file = file_digests(numpy_files, cache_root, events)
        return [
            (item and (item.digest or by_file.get(item.path)))
            or Unreadable(f"{self._path} has no features for the id {example.id} or that name")
            for example, item in zip(examples, items, strict=True)
        ]

    def mark_lacking(self, examples: Sequence[Example]) -> None:
        """Sets `lost` on each example that has no features, to a message that says so."""
        for example, item in zip(examples, self._match(examples), strict=True):
            if not item:
                example.lost = f"{self._path} has no features for {example.name}"

    def encode_examples(self, examples: Sequence[Example]) -> Iterator[Encoded | Unreadable]:
        return (
            self._encode(item) for example in examples if (item := self._matched[example.photo])
        )

    def encode_files(self, photos: Sequence[Photo]) -> Iterator[Encoded | Unreadable]:
        for path in photos:
            if isinstance(path, Path) and FEATURES_SUFFIX.fullmatch(path.suffix):
                yield self._encode(StoredFeatures(path.stem, path))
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
            mean, regions = regions.mean(axis=0, dtype="f8").astype("f2"), regions.astype("f2")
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
                f"Several features are named '{name}', in {some(item.path for item in items)}. "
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
                by_name[path.stem].append(StoredFeatures(path.stem, path))
            elif is_feature_table(path):
                for row in list_rows(path, self._cache_root):
                    by_name[row.name].append(row)
        if not by_name:
            raise InputError(f"data.features: {self._path} holds no .npy, .npz or .tsv features.")
        return by_name

    @cached_property
    def _usual_shape(self) -> tuple[int, int]:
        """The mean number of regions and the commonest size, in a sample of the features."""
        items, shapes, problem = list(self._by_name.values()), [], None
        for item, *_ in items[:: max(1, len(items) // _SAMPLE_SIZE)]:
            try:
                shapes.append(item.read().shape)
            except Unreadable as error:
                problem = error
        if not shapes:
            raise InputError(f"data.features: {problem}.")
        region_counts, sizes = zip(*shapes, strict=True)
        return round(np.mean(region_counts)), max(sizes, key=sizes.count)
