"""The `Dataset` and `Example` classes, into which every annotation layout is read."""

import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from tfscst.data.names import path_within
from tfscst.runs.contents import SplitChoices
from tfscst.support.errors import InputError, suggest
from tfscst.support.files import json_digest

ImageId = int | str
MOST_LOST = 0.05


class Skipped(NamedTuple):
    """An entry of the annotations that was left out: its place in the file, and the reason."""

    where: str
    why: str


@dataclass(slots=True)
class Example:
    """One photo and its reference captions, which are not tokenized."""

    id: ImageId
    photo: Path
    """The path as the annotations give it. `PhotoFinder.locate` makes it absolute."""
    where: str
    """The example's place in the annotations, such as `captions.csv, line 3`, for messages."""
    split: str | None = None
    captions: list[str] = field(default_factory=list)
    groups: tuple[str, ...] = ()
    """The example's values in the column that `data.group_by` names."""
    url: str | None = None
    """The photo's URL, without its scheme and fragment, if the annotations give one."""
    lost: str | None = None
    """The reason why the photo cannot be used, or None if it can."""
    view: int = 0
    """Which of the photo's flips and quarter turns is encoded. View 0 is the photo as it is."""
    key: str = ""
    """What a run's record of its splits calls the photo. It is the same if the dataset moves."""
    root: Path | None = None
    """The dataset's folder, or that of its photos if they are elsewhere, once they are found."""
    reviews: dict[str, list[str]] = field(default_factory=dict)
    """In a file of `tfscst review`, the captions by the cell that says what they correct."""
    is_model_labelled: bool = False
    """Whether a labeller wrote the captions. Such a photo is only ever trained on."""

    @property
    def name(self) -> str:
        """What messages call the photo: its path within the dataset, since file names repeat."""
        if not self.photo.is_absolute():
            return self.photo.as_posix()
        return path_within(self.photo, [self.root] if self.root else [])


@dataclass
class Dataset:
    """A dataset's usable examples, and a record of what was left out in reading it."""

    layout: str
    source: Path
    examples: list[Example]
    skipped: list[Skipped]
    missing: list[Example] = field(default_factory=list)
    """The examples whose photos were not found or cannot be used."""
    unused: list[Example] = field(default_factory=list)
    """Those that have captions, but are in no split, past a limit, or would flatter a score."""
    has_own_splits: bool = True
    is_review: bool = False
    """Whether it holds reviewed captions, which correct the datasets before it."""
    notes: list[str] = field(default_factory=list)
    """Sentences that tell the user how the data was understood."""
    files: set[Path] = field(default_factory=set)
    """Every annotation file that was read, with shards, sidecars and lists of splits."""
    found_features: str | None = None
    """The path of ready-made features that lie in the dataset's folder and replace photos."""
    choices: list[SplitChoices] = field(default_factory=list)
    """How the splits differ from the annotations', for this dataset or for each of a mixture."""
    images: Path | None = None
    """The photos' folder, if the user named it."""
    _digests: dict[str, str] = field(default_factory=dict, init=False, repr=False, compare=False)

    @property
    def listed(self) -> list[Example]:
        """Every example of the annotations, whether or not its photo was found."""
        return self.examples + self.missing

    @property
    def captioned(self) -> list[Example]:
        """Every example whose photo is there, whether or not it is used."""
        return self.examples + [example for example in self.unused if not example.lost]

    def set_lost_aside(self) -> None:
        """Moves the examples that are marked `lost` to `missing`, and lists them as skipped."""
        lost = [example for example in self.examples if example.lost]
        self.skipped += [Skipped(example.where, str(example.lost)) for example in lost]
        self.missing += lost
        self.examples = [example for example in self.examples if not example.lost]

    def split_sizes(self) -> dict[str, int]:
        return dict(Counter(str(example.split) for example in self.examples))

    def split(self, name: str) -> list[Example]:
        """Returns the examples of one split, or of every split for `all`."""
        name = unicodedata.normalize("NFC", name)
        chosen = list(self.examples) if name == "all" else in_split(self.examples, name)
        if not chosen:
            choices = suggest(name, [*self.split_sizes(), "all"])
            raise InputError(f"{self.source} has no photos in a '{name}' split. {choices}")
        return chosen

    def digests(self) -> dict[str, str]:
        """Returns a hash of the photos' names and people's captions, for `train` and for `val`.

        Missing photos are included, so moving or losing photos does not change the hashes. They are
        computed once, since the splits of a loaded dataset do not change.
        """
        for split in ("train", "val"):
            if split not in self._digests:
                examples = in_split(self.listed, split)
                contents = [
                    (example.photo.name, sorted(example.captions))
                    for example in examples
                    if not example.is_model_labelled
                ]
                self._digests[split] = json_digest(sorted(contents))
        return dict(self._digests)


def in_split(examples: Iterable[Example], *splits: str | None) -> list[Example]:
    """Returns the examples that are in one of the splits."""
    return [example for example in examples if example.split in splits]


def too_many_lost(lost: Sequence[object], total: int) -> bool:
    """Returns whether so many of `total` photos are lost that it points to a mistake.

    That is so if all of them are lost, or more than one and more than 5%.
    """
    return len(lost) == total or len(lost) > max(1, MOST_LOST * total)
