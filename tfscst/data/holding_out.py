"""Chooses validation photos for a dataset that names none."""

import os
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence
from operator import itemgetter
from pathlib import Path

from tfscst.data.duplicates import identical_photos
from tfscst.data.examples import Example
from tfscst.support.files import json_digest

_VALIDATION_SHARE = 0.1
_MOST_VALIDATION_IMAGES = 5_000
FEWEST_VALIDATION_IMAGES = 2  # CIDEr is zero on a single image
_LONGEST_BURST = 12  # in a small dataset; in a larger one, it is twice the validation split

Group = list[Example]


def choose_validation(
    training: Sequence[Example], unseen: Sequence[Example], cache_root: Path | None
) -> Group:
    """Returns about a tenth of `training`, dividing no related photos.

    Args:
        unseen: the photos that the model to start from does not know, which are taken if possible.
        cache_root: where the photos' sketches are kept. With None, there are no photos to compare.
    """
    wanted = _wanted(training)
    groups = _Groups(sorted(training, key=lambda example: example.photo))
    groups.join(groups_by_name(training).values())
    if cache_root:
        from tfscst.data import likeness  # NumPy and Pillow are slow to import

        present = [example for example in groups.examples if not example.lost]
        photos = [example.photo for example in present]
        sketches = likeness.sketch_photos(photos, cache_root)
        groups.join(identical_photos(present))
        groups.join([present[a], present[b]] for a, b in likeness.copies(sketches, sketches))
        # Without a limit, one video or one kind of photo could become a single group.
        longest = min(max(_LONGEST_BURST, 2 * wanted), len(training) // 2)
        related = likeness.related(photos, sketches)
        groups.join(([present[a], present[b]] for a, b in related), longest)
    ordered = _spread_over_folders(groups.all())
    unseen_ids = set(map(id, unseen))
    new = [group for group in ordered if unseen_ids.issuperset(map(id, group))]
    if sum(map(len, new)) >= FEWEST_VALIDATION_IMAGES:
        ordered = new
    chosen = _first_that_fit(ordered, wanted, most=min(wanted, len(training) // 2))
    if len(chosen) < max(FEWEST_VALIDATION_IMAGES, wanted / 2):
        return _roughly(ordered, training)
    return chosen


def choose_validation_by_rules_1(training: Sequence[Example], has_photos: bool) -> Group:
    """Returns the photos that runs of formats 1 and 2 held out, and did not record."""
    groups = _Groups(training)
    groups.join(groups_by_name(training).values())
    if has_photos:
        groups.join(identical_photos([example for example in training if not example.lost]))
    return _roughly(sorted(groups.all(), key=hash_order), training)


def groups_by_name(examples: Iterable[Example]) -> dict[str, Group]:
    """Returns the examples that share each value of `data.group_by`."""
    groups = defaultdict(list)
    for example in examples:
        for name in example.groups:
            groups[name].append(example)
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
            if largest is None or sum(map(len, [kept, *others])) <= largest:
                for example in (example for group in others for example in group):
                    kept.append(example)
                    self._group_of[id(example)] = kept

    def all(self) -> list[Group]:
        return self._groups_of(self.examples)

    def _groups_of(self, examples: Iterable[Example]) -> list[Group]:
        groups = (self._group_of[id(example)] for example in examples)
        return list({id(group): group for group in groups}.values())


def _wanted(training: Sequence[Example]) -> int:
    wanted = max(FEWEST_VALIDATION_IMAGES, round(len(training) * _VALIDATION_SHARE))
    return min(wanted, _MOST_VALIDATION_IMAGES)


def _spread_over_folders(groups: Sequence[Group]) -> list[Group]:
    """Shuffles the groups so that the first of them draw on each folder in proportion."""
    firsts = [min(example.photo for example in group) for group in groups]
    shared = len(os.path.commonprefix([photo.parent.parts for photo in firsts]))  # noqa: RUF071
    by_folder = defaultdict(list)
    for photo, group in zip(firsts, groups, strict=True):
        name = unicodedata.normalize("NFC", "/".join(photo.parts[shared:]))
        by_folder[photo.parent].append((json_digest(name), group))
    placed = []
    for hashed in by_folder.values():
        size, before = sum(len(group) for _, group in hashed), 0
        for digest, group in sorted(hashed, key=itemgetter(0)):
            # The jitter gives a folder of one or two photos the same chance as any other.
            jitter = int(digest[-4:], 16) / 16**4
            placed.append(((before + jitter * len(group)) / size, group))
            before += len(group)
    return [group for _, group in sorted(placed, key=itemgetter(0))]


def _roughly(groups: Sequence[Group], training: Sequence[Example]) -> Group:
    """Returns the first groups that reach the wanted size within twice that, or the smallest."""
    wanted = _wanted(training)
    chosen = _first_that_fit(groups, wanted, most=min(2 * wanted, len(training) // 2))
    smallest = min(groups, key=len, default=[])
    return chosen or (smallest if len(smallest) < len(training) else [])


def _first_that_fit(groups: Iterable[Group], wanted: int, most: int) -> Group:
    chosen: Group = []
    for group in groups:
        if len(chosen) < wanted and len(chosen) + len(group) <= most:
            chosen += group
    return chosen
