"""Finds the photos that annotations name."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from tfscst.data.examples import MOST_LOST, Example
from tfscst.data.folders import Folder
from tfscst.data.names import bare_name, is_photo_name, split_in_name
from tfscst.support.errors import InputError, some

_NAMES_TRIED = 40
_WHOLE = 0
_TAILS = (3, 2, 1)  # of a path that was written on another machine

Found = tuple[Folder, Sequence[str]]


class _Place(NamedTuple):
    folder: Folder
    tail: int
    """How many of a path's last parts lie under the folder."""

    def find(self, example: Example) -> Found:
        return self.folder.find(example.photo.parts[-self.tail :])


def locate_photos(
    examples: Sequence[Example], roots: Sequence[Folder], split: str | None, is_given: bool
) -> list[str]:
    """Makes each example's `photo` absolute, or says why it is `lost`. Returns notes.

    A split's photos share one folder, at most two levels under the first of `roots` that has any.
    Choosing it once keeps `train/1.jpg` from being taken for `val/1.jpg`.

    Args:
        split: that of the annotation file.
        is_given: whether the user named the root, which then wins over absolute paths.
    """
    tails = _distinct_tails(examples)
    prefers_tails = is_given and examples[0].photo.is_absolute()
    tails = [*tails, _WHOLE] if prefers_tails else [_WHOLE, *tails]
    by_split = defaultdict(list)
    for example in examples:
        by_split[example.split or split].append(example)
    notes = []
    for name, members in by_split.items():
        place, root = _choose_place(members, roots, tails, name)
        found = [place.find(example) for example in members]
        folder = found[0][0].path
        if sum(not fitting for _, fitting in found) > MOST_LOST * len(found):
            found = _scattered(members, root) or found
        elif name and name == split and split_in_name(folder) not in (None, name):
            notes.append(f"The {name} photos are taken from {folder}.")
        for example, one in zip(members, found, strict=True):
            _settle(example, *one)
    return notes


def _distinct_tails(examples: Sequence[Example]) -> list[int]:
    """Leaves out those by which `cats/1.jpg` would become `dogs/1.jpg`."""
    paths = {example.photo.parts for example in examples}
    longest = max(map(len, paths))
    return [it for it in _TAILS if it < longest and len({p[-it:] for p in paths}) == len(paths)]


def _choose_place(
    examples: Sequence[Example], roots: Sequence[Folder], tails: Sequence[int], split: str | None
) -> tuple[_Place, Folder]:
    tried = examples[:: max(1, len(examples) // _NAMES_TRIED)]
    names_folders = any(len(example.photo.parts) > 1 for example in tried)
    for root in roots:
        as_written = _Place(root, tails[0])
        if names_folders and all(as_written.find(example)[1] for example in tried):
            return as_written, root
        ranked = []
        for depth, level in enumerate(root.levels()):
            for folder in level:
                is_named = split is not None and split_in_name(folder.path) == split
                for order, tail in enumerate(tails):
                    place = _Place(folder, tail)
                    if hits := sum(bool(place.find(example)[1]) for example in tried):
                        trusted = is_named and not names_folders
                        ranked.append(((trusted, hits, -order, is_named, -depth), place))
        if ranked:
            best = max(rank for rank, _ in ranked)
            place, *tied = (place for rank, place in ranked if rank == best)
            shared = (it for it in tried if place.find(it)[1])
            if any(other.find(it)[1] for it in shared for other in tied):
                folders = some(it.folder.path for it in (place, *tied))
                raise InputError(
                    f"The photos' names fit several folders ({folders}). Choose: --images."
                )
            return place, root
    return _Place(roots[0], _WHOLE), roots[0]


def _scattered(examples: Sequence[Example], root: Folder) -> list[Found] | None:
    """Finds plain names in many folders, unless one of them is in two."""
    if any(len(example.photo.parts) != 1 for example in examples):
        return None
    homes = defaultdict(list)
    for folder in root.walk():
        for name in {bare_name(it) for it in folder.files if is_photo_name(it)}:
            homes[name].append(folder)
    found = []
    for example in examples:
        places = (it.find(example.photo.parts) for it in homes[bare_name(example.photo.name)])
        first, *others = [it for it in places if it[1]] or [(root, ())]
        if others:
            return None
        found.append(first)
    return found


def _settle(example: Example, folder: Folder, fitting: Sequence[str]) -> None:
    name = example.photo.name
    example.photo = folder.path / (fitting[0] if len(fitting) == 1 else name)
    if not fitting:
        example.lost = f"the photo {name} was not found"
    elif len(fitting) > 1:
        example.lost = f"the name {name} fits {some(sorted(fitting))}; write it in full"
