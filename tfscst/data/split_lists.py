"""Reads files that list a split's photos, such as `Flickr_8k.devImages.txt` or `val.txt`."""

import re
from collections import defaultdict
from collections.abc import Sequence

from tfscst.data.examples import Example, Skipped
from tfscst.data.folders import Folder
from tfscst.data.names import bare_name, is_photo_name, photo_path, standard_split
from tfscst.support.errors import InputError
from tfscst.support.files import read_text

_LIST_NAME = re.compile(r"(?:.*[._-])??(?P<split>[a-z]+?)(?:[._-]?images)?\.txt", re.IGNORECASE)


def split_of_list(file_name: str) -> str | None:
    """Returns the split that a list's file name indicates, or None for any other name."""
    match = _LIST_NAME.fullmatch(file_name)
    return standard_split(match["split"]) if match else None


def apply_split_lists(examples: Sequence[Example], folder: Folder) -> list[Skipped]:
    """Assigns splits from the lists in `folder`. Returns the lines that match no example."""
    lists = {name: split for name in folder.files_ending(".txt") if (split := split_of_list(name))}
    by_name = defaultdict(list)
    for example in examples if lists else ():
        by_name[bare_name(example.photo.name)].append(example)
    skipped = []
    for file_name, split in lists.items():
        path = folder.path / file_name
        lines = enumerate(map(str.strip, read_text(path).split("\n")), start=1)
        entries = [(number, line, _examples_named(line, by_name)) for number, line in lines if line]
        if not any(matches or is_photo_name(line) for _, line, matches in entries):
            continue  # despite its name, the file does not list photos
        for number, line, matches in entries:
            if not matches:
                skipped.append(Skipped(f"{file_name}, line {number}", f"{line} has no captions"))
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
    path = photo_path(line)
    matches = by_name.get(bare_name(path.name), [])
    if len(matches) < 2:
        return matches
    depth = len(path.parts)
    same_path = [example for example in matches if example.photo.parts[-depth:] == path.parts]
    return same_path or matches
