"""Chooses validation photos for a dataset that names none, and keeps related photos together."""

import os
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from contextlib import suppress
from operator import itemgetter
from pathlib import Path

from tfscst.data.examples import Example
from tfscst.runs.older_formats.splitting import SplitRules
from tfscst.support.files import file_digest, json_digest

_VALIDATION_SHARE = 0.1
_MOST_VALIDATION_IMAGES = 5_000
FEWEST_VALIDATION_IMAGES = 2  # CIDEr is zero on a single image
_LONGEST_BURST = 12  # in a small dataset; in a larger one, it is twice the validation split
_SAMPLE_BYTES = 1024

Group = list[Example]


def choose_validation(
    training: Sequence[Example],
    unseen: Sequence[Example],
    cache_root: Path | None,
    rules: SplitRules,
) -> Group:
    """Returns about a tenth of `training`, dividing no related photos.

    Args:
        unseen: the photos that the model to start from does not know, which are taken if possible.
        cache_root: where the photos' sketches are kept. With None, there are no photos to compare.
    """
    wanted = max(FEWEST_VALIDATION_IMAGES, round(len(training) * _VALIDATION_SHARE))
    wanted = min(wanted, _MOST_VALIDATION_IMAGES)
    half = len(training) // 2
    groups = _Groups(sorted(training, key=lambda example: example.photo))
    groups.join(groups_by_name(training).values())
    present = [example for example in groups.examples if not example.lost]
    if cache_root:
        groups.join(identical_photos(present))
    if not rules.compares_sketches:
        return _roughly(sorted(groups.all(), key=hash_order), wanted, len(training))
    if cache_root:
        from tfscst.data import likeness  # NumPy and Pillow are slow to import

        photos = [example.photo for example in present]
        sketches = likeness.sketch_photos(photos, cache_root)
        groups.join([present[a], present[b]] for a, b in likeness.copies(sketches, sketches))
        # Without a limit, one video or one kind of photo could become a single group.
        longest = min(max(_LONGEST_BURST, 2 * wanted), half)
        related = likeness.related(photos, sketches)
        groups.join(([present[a], present[b]] for a, b in related), longest)
    ordered = _spread_over_folders(groups.all())
    unseen_ids = set(map(id, unseen))
    unseen_groups = [group for group in ordered if unseen_ids.issuperset(map(id, group))]
    if sum(map(len, unseen_groups)) >= FEWEST_VALIDATION_IMAGES:
        ordered = unseen_groups
    chosen = _first_that_fit(ordered, wanted, most=min(wanted, half))
    if len(chosen) < max(FEWEST_VALIDATION_IMAGES, wanted / 2):
        return _roughly(ordered, wanted, len(training))
    return chosen


def groups_by_name(examples: Iterable[Example]) -> dict[str, Group]:
    """Returns the examples that share each value of `data.group_by`."""
    groups = defaultdict(list)
    for example in examples:
        for name in example.groups:
            groups[name].append(example)
    return groups


def identical_photos(
    examples: Iterable[Example], is_relevant: Callable[[Group], bool] = lambda _: True
) -> list[Group]:
    """Returns the groups of examples with identical files for which `is_relevant` is true.

    Files are compared by size, then by a sample of their bytes, and then in full. Groups that are
    not relevant are dropped at each step, so `is_relevant` must also be true of every superset of a
    relevant group.
    """
    groups = [list(examples)]
    for key_of in (os.path.getsize, _middle_bytes_hash, file_digest):
        by_key: dict[Hashable, Group] = defaultdict(list)
        for index, group in enumerate(groups):
            for example in group:
                with suppress(OSError):  # feature extraction reports an unreadable photo
                    by_key[index, key_of(example.photo)].append(example)
        groups = [group for group in by_key.values() if len(group) > 1 and is_relevant(group)]
    return groups


def hash_order(group: Group) -> tuple[str, str]:
    """Returns a sort key that shuffles groups reproducibly, by a hash of a photo's name."""
    photos = (example.photo for example in group)
    name, path = min((unicodedata.normalize("NFC", photo.name), str(photo)) for photo in photos)
    return json_digest(name), path


class _Groups:
    """A partition of examples, in which each begins alone."""

    def __init__(self, examples: Sequence[Example]) -> None:
        self.examples = examples
        self._group_of = {id(example): [example] for example in examples}

    def join(self, links: Iterable[Group], largest: int | None = None) -> None:
        """Joins the groups of each link's examples in turn, unless that would exceed `largest`."""
        for linked in links:
            *others, kept = sorted(self._groups_of(linked), key=len)
            moved = [example for group in others for example in group]
            if largest is None or len(kept) + len(moved) <= largest:
                kept += moved
                self._group_of |= {id(example): kept for example in moved}

    def all(self) -> list[Group]:
        return self._groups_of(self.examples)

    def _groups_of(self, examples: Iterable[Example]) -> list[Group]:
        groups = (self._group_of[id(example)] for example in examples)
        return list({id(group): group for group in groups}.values())


def _middle_bytes_hash(photo: Path) -> int:
    with photo.open("rb", buffering=0) as file:
        size = file.seek(0, os.SEEK_END)
        file.seek(max(0, size - _SAMPLE_BYTES) // 2)
        return hash(file.read(_SAMPLE_BYTES))


def _spread_over_folders(groups: Sequence[Group]) -> list[Group]:
    """Shuffles the groups so that the first of them draw on each folder in proportion."""
    firsts = [min(example.photo for example in group) for group in groups]
    # Paths are hashed from here on, so that the order stays if the dataset moves.
    root = Path(os.path.commonpath(list({photo.parent for photo in firsts}) or [""]))
    by_folder = defaultdict(list)
    for photo, group in zip(firsts, groups, strict=True):
        name = unicodedata.normalize("NFC", photo.relative_to(root).as_posix())
        by_folder[photo.parent].append((json_digest(name), group))
    placed = []
    for hashed in by_folder.values():
        size = sum(len(group) for _, group in hashed)
        before = 0
        for digest, group in sorted(hashed, key=itemgetter(0)):
            # The jitter gives a folder of one or two photos the same chance as any other.
            jitter = int(digest[-4:], 16) / 16**4
            placed.append(((before + jitter * len(group)) / size, group))
            before += len(group)
    return [group for _, group in sorted(placed, key=itemgetter(0))]


def _roughly(groups: Sequence[Group], wanted: int, total: int) -> Group:
    """Returns the first groups that reach the wanted size within twice that, or the smallest."""
    chosen = _first_that_fit(groups, wanted, most=min(2 * wanted, total // 2))
    smallest = min(groups, key=len, default=[])
    return chosen or (smallest if len(smallest) < total else [])


def _first_that_fit(groups: Iterable[Group], wanted: int, most: int) -> Group:
    chosen: Group = []
    for group in groups:
        if len(chosen) < wanted and len(chosen) + len(group) <= most:
            chosen += group
    return chosen
