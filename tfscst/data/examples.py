"""What every layout is read into."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from tfscst.support.errors import InputError, suggest
from tfscst.support.files import json_digest

ImageId = int | str
MOST_LOST = 0.05


class Skipped(NamedTuple):
    where: str
    why: str


@dataclass(slots=True)
class Example:
    """One photo and its captions, as written."""

    id: ImageId
    photo: Path
    """As the annotations name it; absolute once the photo has been found."""
    where: str
    split: str | None = None
    captions: list[str] = field(default_factory=list)
    groups: tuple[str, ...] = ()
    """Its values of `data.group_by`."""
    lost: str | None = None
    """Why its photo cannot be used."""


@dataclass
class Dataset:
    layout: str
    source: Path
    examples: list[Example]
    skipped: list[Skipped]
    missing: list[Example] = field(default_factory=list)
    """The examples whose photos were not found."""
    has_own_splits: bool = True
    holds_out_validation: bool = False
    notes: list[str] = field(default_factory=list)
    names_urls: bool = False
    found_features: str | None = None
    """Ready-made features that lie beside the annotations, in place of photos."""

    @property
    def listed(self) -> list[Example]:
        """Every example of the annotations, whether or not its photo was found."""
        return self.examples + self.missing

    def set_lost_aside(self) -> None:
        lost = [example for example in self.examples if example.lost]
        self.skipped += [Skipped(example.where, str(example.lost)) for example in lost]
        self.missing += lost
        self.examples = [example for example in self.examples if not example.lost]

    def split_sizes(self) -> dict[str, int]:
        return dict(Counter(str(example.split) for example in self.examples))

    def split(self, name: str) -> list[Example]:
        """Returns the examples of one split, or of every split for `all`."""
        chosen = [example for example in self.examples if name in (example.split, "all")]
        if not chosen:
            choices = suggest(name, [*self.split_sizes(), "all"])
            raise InputError(f"{self.source} has no photos in a '{name}' split. {choices}")
        return chosen

    def digests(self) -> dict[str, str]:
        """Hashes the splits that training reads. Moving or losing photos changes nothing."""
        return {
            name: json_digest(
                sorted(
                    (it.photo.name, sorted(it.captions)) for it in self.listed if it.split == name
                )
            )
            for name in ("train", "val")
        }

    def return_held_out(self) -> None:
        """Gives the splits back as the annotations name them."""
        if self.holds_out_validation:
            self.holds_out_validation = False
            for example in self.listed:
                example.split = "train" if example.split == "val" else example.split


def too_many_lost(lost: Sequence[object], total: int) -> bool:
    """A few lost photos are skipped, but more than 5% point to a mistake. One is always let go."""
    return len(lost) == total or len(lost) > max(1, MOST_LOST * total)
