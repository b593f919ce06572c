"""Reads files that list a split's photos, such as `Flickr_8k.devImages.txt` or `val.txt`."""

import re
from collections import defaultdict
from collections.abc import Callable, Container, Sequence
from pathlib import Path

from tfscst.data.examples import Example, Skipped
from tfscst.data.folders import Folder
from tfscst.data.names import bare_name, is_photo_name, photo_path, split_in_name, standard_split
from tfscst.support.errors import InputError, some
from tfscst.support.terminal import log

_SUFFIXES = (".txt", ".lst", ".list")
_LIST_NAME = re.compile(r"(?:.*[._-])??(?P<split>[a-z]+?)(?:[._-]?images)?\.txt", re.IGNORECASE)
_SPLIT_WORD = re.compile(r"train(?:ing)?|val(?:id(?:ation)?)?|dev|test(?:ing)?", re.IGNORECASE)
_LISTS_FOLDER = re.compile(r".*(?:split|list|imageset)s?", re.IGNORECASE)

_ReadTexts = Callable[[Sequence[Path]], list[str]]


def lists_in(folder: Folder) -> dict[str, str]:
    """Returns the split of each file in `folder` whose name makes it a list of that split.

    Names that end in a split, such as `Flickr_8k.devImages.txt`, are preferred. Otherwise names
    must differ from each other in just the split, as `coco5ktrain_ids.txt` and `coco5kval_ids.txt`
    do. That keeps `latest.txt` from being taken for a test split.
    """
    names = folder.files_ending(*_SUFFIXES)
    matches = filter(None, map(_LIST_NAME.fullmatch, names))
    if plain := {match[0]: split for match in matches if (split := standard_split(match["split"]))}:
        return plain
    families = defaultdict[tuple[str, str], dict[str, str]](dict)
    for name in names:
        for word in _SPLIT_WORD.finditer(name):
            families[name[: word.start()], name[word.end() :]][name] = str(standard_split(word[0]))
    related = [family for family in families.values() if len(set(family.values())) > 1]
    return {name: split for family in related for name, split in family.items()}


def apply_split_lists(
    examples: Sequence[Example], folder: Folder, read: _ReadTexts
) -> list[Skipped]:
    """Assigns splits from the lists in `folder`, or else in a folder like `splits` inside it.

    Returns the lines that match no example.
    """
    inner = [child for child in folder.children if _LISTS_FOLDER.fullmatch(child.path.name)]
    for place in (folder, *inner):
        lists = {place.path / name: split for name, split in lists_in(place).items()}
        skipped = _apply(examples, lists, read) if lists else []
        if skipped or any(example.split for example in examples):
            return skipped
    return []


def warn_of_unused_lists(folder: Folder, read: Container[Path]) -> None:
    """Warns of files, other than those `read`, whose names suggest that they hold the splits."""
    paths = (
        folder.path / name for name in folder.files_ending(*_SUFFIXES, ".csv", ".tsv", ".json")
    )
    named = [path for path in paths if split_in_name(path) or "split" in path.stem.lower()]
    if unused := [path.name for path in named if path not in read]:
        log.warning(
            f"No splits were found, and these files are not used: {some(unused)}. If they hold the "
            "splits, write train.txt, val.txt and test.txt, with just a photo's name on each line."
        )


def _apply(examples: Sequence[Example], lists: dict[Path, str], read: _ReadTexts) -> list[Skipped]:
    by_name = defaultdict(list)
    for example in examples:
        by_name[bare_name(example.photo.name)].append(example)
    skipped = []
    for path, split in lists.items():
        lines = enumerate(map(str.strip, read([path])[0].split("\n")), start=1)
        entries = [(number, line, _examples_named(line, by_name)) for number, line in lines if line]
        if not any(matches or is_photo_name(line) for _, line, matches in entries):
            continue  # despite its name, the file does not list photos
        for number, line, matches in entries:
            if not matches:
                skipped.append(Skipped(f"{path.name}, line {number}", f"{line} has no captions"))
            for example in matches:
                if example.split not in (None, split):
                    raise InputError(
                        f"{path}, line {number}: {line} is in both the {example.split} and "
                        f"{split} splits. Keep each photo in one."
                    )
                example.split = split
    return skipped


def _examples_named(line: str, by_name: dict[str, list[Example]]) -> list[Example]:
    """Returns the examples that a line names. Its folders decide among photos of the same name."""
    has_folders = "/" in line or "\\" in line  # making a `Path` is slow
    matches = by_name.get(bare_name(photo_path(line).name if has_folders else line), [])
    if len(matches) < 2:
        return matches
    path = photo_path(line)
    depth = len(path.parts)
    same_path = [example for example in matches if example.photo.parts[-depth:] == path.parts]
    return same_path or matches
