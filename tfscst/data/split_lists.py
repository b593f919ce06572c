"""Lists of names beside the annotations, such as `Flickr_8k.devImages.txt` or `val.txt`."""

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
    match = _LIST_NAME.fullmatch(file_name)
    return standard_split(match["split"]) if match else None


def apply_split_lists(examples: Sequence[Example], folder: Folder) -> list[Skipped]:
    """Gives each listed example its split. Returns the entries that name no example."""
    lists = {name: split for name in folder.files_ending(".txt") if (split := split_of_list(name))}
    by_name = defaultdict(list)
    for example in examples if lists else ():
        by_name[bare_name(example.photo.name)].append(example)
    skipped = []
    for file_name, split in lists.items():
        path = folder.path / file_name
        lines = enumerate(map(str.strip, read_text(path).split("\n")), start=1)
        named = [(number, line, _meant(line, by_name)) for number, line in lines if line]
        if not any(meant or is_photo_name(line) for _, line, meant in named):
            continue  # it is no list of names
        for number, line, meant in named:
            if not meant:
                skipped.append(Skipped(f"{file_name}, line {number}", f"{line} has no captions"))
            for example in meant:
                if example.split not in (None, split):
                    raise InputError(
                        f"{path}, line {number}: {line} is in both the {example.split} and "
                        f"{split} splits. Keep each photo in one."
                    )
                example.split = split
    return skipped


def _meant(line: str, by_name: dict[str, list[Example]]) -> list[Example]:
    path = photo_path(line)
    namesakes = by_name.get(bare_name(path.name), [])
    if len(namesakes) < 2:
        return namesakes
    return [it for it in namesakes if it.photo.parts[-len(path.parts) :] == path.parts] or namesakes
