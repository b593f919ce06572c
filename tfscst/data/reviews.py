"""Reviewed captions: what each one corrects, and how they change the datasets before them."""

import os
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple, Self

from tfscst.data.examples import Dataset, Example, in_split
from tfscst.support.errors import InputError
from tfscst.support.files import absolute
from tfscst.support.tables import cell_checksum
from tfscst.text.treebank import tokenize

FORMAT_VERSION = 1
REVIEW_COLUMN = "tfscst_review"
_CELL = re.compile(r"v(?P<format>\d+)(?:-(?P<source>model|dataset)-(?P<checksum>[0-9a-f]{8})|-.*)")
_NAMED_AS_REVIEW = re.compile(r"(?i)(?<![a-z])(reviewed|corrected|corrections?)(?![a-z])")
_ESCAPED_BYTE = re.compile(r"\\u(dc[89a-f][0-9a-f])")  # of a name that is not Unicode
_COUNTED = {
    "added": "added",
    "replaced": "replaced",
    "confirmed": "in the data already",
    "reference": "changed among the validation and test references",
    "scored": "not used, because their photos are for validation or testing",
}


class Reviewed(NamedTuple):
    """The caption that a person was shown. The file holds only a checksum of its words."""

    source: str
    """`model` or `dataset`."""
    checksum: str

    @classmethod
    def of(cls, source: str, caption: str) -> Self:
        return cls(source, cell_checksum(" ".join(tokenize(caption))))

    @classmethod
    def parse(cls, cell: str, where: str) -> Self:
        """Reads a cell of `REVIEW_COLUMN`. `where` is its place, for messages."""
        found = _CELL.fullmatch(cell.strip())
        if found and int(found["format"]) > FORMAT_VERSION:
            raise InputError(f"{where} was written by a newer tfscst. Upgrade tfscst.")
        if not (found and found["source"]):
            raise InputError(f"{where}: {cell!r:.40} is damaged. Restore that cell, or empty it.")
        return cls(found["source"], found["checksum"])

    def __str__(self) -> str:
        return f"v{FORMAT_VERSION}-{self.source}-{self.checksum}"

    def is_of(self, caption: str) -> bool:
        return self == self.of(self.source, caption)


def is_named_as_review(path: Path) -> bool:
    return path.is_file() and bool(_NAMED_AS_REVIEW.search(path.stem))


def reviewed_photo(review: Path, cell: str) -> Path:
    """Returns the photo that a cell of a review's `image` column names."""
    name = _ESCAPED_BYTE.sub(lambda escape: chr(int(escape[1], 16)), cell)
    return absolute(Path(os.path.realpath(review)).parent / name)


def apply_review(review: Dataset, earlier: Sequence[Dataset]) -> Counter[str]:
    """Corrects the earlier datasets' photos, and leaves only the new photos in `review`.

    Returns how many captions had each effect.
    """
    names = {example.photo.name for example in review.examples}
    known: dict[str, Example] = {}
    for dataset in earlier:
        for example in dataset.examples + in_split(dataset.unused, "val", "test"):
            if example.photo.name in names:
                known.setdefault(os.path.realpath(example.photo), example)
    counts = Counter[str]()
    new = []
    for example in review.examples:
        target = known.get(os.path.realpath(example.photo))
        if target:
            counts.update(_correct(target, example))
        else:
            new.append(example)
    review.examples = new
    return counts


def describe_review(review: Dataset, counts: Counter[str]) -> str:
    """Returns a sentence on the counts of `apply_review`, and on the photos that remain."""
    counts = counts + Counter(
        added=sum(len(example.captions) for example in review.examples),
        scored=sum(len(example.captions) for example in review.unused),
    )
    shown = [key for key in _COUNTED if counts[key] or key in ("added", "replaced")]
    return f"Reviewed captions: {', '.join(f'{counts[key]:,} {_COUNTED[key]}' for key in shown)}."


def _correct(target: Example, reviewed: Example) -> list[str]:
    """Changes the captions of `target`, and returns the effect of each reviewed caption."""
    is_training = target.split == "train"
    effects = []
    originals = list(target.captions)
    marked = []
    for cell, captions in reviewed.reviews.items():
        shown = Reviewed.parse(cell, reviewed.where)
        places = [place for place, old in enumerate(originals) if shown.is_of(old)]
        rivals = [originals[place] for place in places] or target.captions
        marked += captions
        for caption in captions:
            if not (is_training or (places and shown.source == "dataset")):
                effects.append("scored")
            elif caption.split() in map(str.split, rivals):
                effects.append("confirmed")
            elif places:
                for place in places:
                    target.captions[place] = caption
                effects.append("replaced" if is_training else "reference")
            else:
                target.captions.append(caption)
                effects.append("added")
    # A row that does not say what it corrects, as one typed by hand, corrects the photo's captions.
    unmarked = [caption for caption in reviewed.captions if caption not in marked]
    if unmarked and is_training:
        target.captions = [text for text in target.captions if text in marked] + unmarked
    return effects + ["replaced" if is_training else "scored"] * len(unmarked)
