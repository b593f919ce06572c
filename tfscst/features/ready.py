"""Ready-made features in place of an encoder. Images may have uneven numbers of regions."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from pathlib import Path

import numpy as np

from tfscst.data.examples import Example
from tfscst.data.feature_search import is_feature_table
from tfscst.data.names import FEATURES_SUFFIX
from tfscst.features.digests import file_digests
from tfscst.features.feature_files import Item, list_rows
from tfscst.features.source import Encoded, NotFinite, Source, Unreadable
from tfscst.support.errors import InputError, some
from tfscst.support.events import Events
from tfscst.support.garbage import without_garbage_collection

_ITEMS_TRIED = 20
_PADDING = re.compile(r"^(COCO_\w+_)?0*(?=\d+$)")
_NAMES: dict[str, Callable[[Example], str]] = {
    "file names": lambda it: it.photo.name,
    "names without extension": lambda it: it.photo.stem,
    "ids": lambda it: str(it.id),
    "numbers": lambda it: _PADDING.sub("", it.photo.stem),
}


class ReadyFeatures(Source):
    """Reads `path` only when examples are asked for, so that a run captions without it.

    Args:
        path: a folder of `.npy`, `.npz` or `.tsv` files, or one `.tsv` file.
        size: of a feature. The default is what most of the first files hold.
    """

    locations = None

    def __init__(self, path: Path, cache_root: Path, size: int | None = None) -> None:
        self._path, self._cache_root, self.name = path, cache_root, "ready-made features"
        self._matched: dict[Path, Item | None] = {}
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
        self._matched |= zip((it.photo for it in examples), items, strict=True)
        of_files = file_digests(
            [it.path for it in items if it and not it.digest], cache_root, events
        )
        return [
            (item and (item.digest or of_files.get(item.path)))
            or Unreadable(f"{self._path} has no features for the id {example.id} or that name")
            for example, item in zip(examples, items, strict=True)
        ]

    def mark_lacking(self, examples: Sequence[Example]) -> None:
        for example, item in zip(examples, self._match(examples), strict=True):
            if not item:
                example.lost = f"{self._path} has no features for {example.photo.name}"

    def encode_examples(self, examples: Sequence[Example]) -> Iterator[Encoded | Unreadable]:
        return (self._encode(item) for it in examples if (item := self._matched[it.photo]))

    def encode_files(self, paths: Sequence[Path]) -> Iterator[Encoded | Unreadable]:
        for path in paths:
            if FEATURES_SUFFIX.fullmatch(path.suffix):
                yield self._encode(Item(path.stem, path))
            else:
                yield Unreadable("the run was trained on ready-made features, so give .npy or .npz")

    def _encode(self, item: Item) -> Encoded | Unreadable:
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

    def _match(self, examples: Sequence[Example]) -> list[Item | None]:
        """Finds all of the examples' features by one kind of name: the kind that finds most."""
        by_kind = {
            kind: [self._named(name(it)) for it in examples] for kind, name in _NAMES.items()
        }
        found = {kind: len(examples) - items.count(None) for kind, items in by_kind.items()}
        best = max(found, key=found.__getitem__)
        for kind, items in by_kind.items():
            if best != "file names" and found[kind] == found[best] and items != by_kind[best]:
                raise InputError(
                    f"data.features: the names in {self._path} fit both the images' {best} and "
                    f"their {kind}, which differ. Name each like its photo, as in 1.jpg.npy."
                )
        owners: dict[Item, Path] = {}
        for example, item in zip(examples, by_kind[best], strict=True):
            if item and owners.setdefault(item, example.photo) != example.photo:
                raise InputError(
                    f"data.features: '{item.name}' fits both {owners[item]} and {example.photo}. "
                    "Name the features by the images' ids."
                )
        return by_kind[best]

    def _named(self, name: str) -> Item | None:
        found = self._by_name.get(name, [])
        # COCO's TSV files repeat a few rows.
        if len(found) > 1 and len({it.digest or it.path for it in found}) > 1:
            raise InputError(
                f"Several features are named '{name}', in {some(it.path for it in found)}. "
                "Keep one, or name a narrower folder in data.features."
            )
        return found[0] if found else None

    @cached_property
    @without_garbage_collection()
    def _by_name(self) -> dict[str, list[Item]]:
        if not self._path.exists():
            raise InputError(f"data.features: {self._path} does not exist. Check the path.")
        by_name = defaultdict(list)
        paths = self._path.rglob("[!.]*") if self._path.is_dir() else [self._path]
        for path in sorted(paths, key=str):
            if FEATURES_SUFFIX.fullmatch(path.suffix):
                by_name[path.stem].append(Item(path.stem, path))
            elif is_feature_table(path):
                for row in list_rows(path, self._cache_root):
                    by_name[row.name].append(row)
        if not by_name:
            raise InputError(f"data.features: {self._path} holds no .npy, .npz or .tsv features.")
        return by_name

    @cached_property
    def _usual_shape(self) -> tuple[int, int]:
        items, shapes, problem = list(self._by_name.values()), [], None
        for item, *_ in items[:: max(1, len(items) // _ITEMS_TRIED)]:
            try:
                shapes.append(item.read().shape)
            except Unreadable as error:
                problem = error
        if not shapes:
            raise InputError(f"data.features: {problem}.")
        regions, sizes = zip(*shapes, strict=True)
        return round(np.mean(regions)), max(sizes, key=sizes.count)
