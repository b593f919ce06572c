"""Flickr's token file, `name.jpg#0 caption` on each line, and the split lists beside it."""

import re
from pathlib import Path

from tfscst.data.examples import Example
from tfscst.data.readers.base import AnnotationFile, Reader, standard_split
from tfscst.support.errors import InputError
from tfscst.support.files import read_text

_LINE = re.compile(r"(?P<name>[^\t]+?)(?:#[a-z]+)?#\d+(?:[\t ](?P<caption>.*))?")
_SPLIT_LIST = re.compile(r"(?:.*[._-])??(?P<split>[a-z]+?)(?:[._-]?images)?\.txt", re.IGNORECASE)
_LINES_SNIFFED = 5


class FlickrReader(Reader):
    layout = "Flickr token file"

    def recognizes(self, file: AnnotationFile) -> bool:
        return _holds_captions(file.text)

    def read(self, file: AnnotationFile) -> list[Example]:
        splits = _read_split_lists(file.path.parent)
        by_name: dict[str, Example] = {}
        for number, line in enumerate(file.text.split("\n"), start=1):
            where = f"{file.path.name}, line {number}"
            if match := _LINE.fullmatch(line):
                name = match["name"].strip()
                if name not in by_name:
                    split = splits.get(name) or splits.get(Path(name).stem)
                    by_name[name] = Example(name, Path(name), where, split)
                file.add_caption(by_name[name], match["caption"] or "", where)
            elif line.strip():
                file.skip(where, "not of the form `name.jpg#0 caption`")
        for name in sorted(splits.keys() - by_name.keys() - {Path(it).stem for it in by_name}):
            file.skip(f"the {splits[name]} list", f"{name} has no captions")
        return list(by_name.values())


def _holds_captions(text: str) -> bool:
    lines = text.strip().split("\n", _LINES_SNIFFED)[:_LINES_SNIFFED]
    return 2 * sum(bool(_LINE.fullmatch(line)) for line in lines) >= len(lines)


def _read_split_lists(folder: Path) -> dict[str, str]:
    """Reads files such as `Flickr_8k.devImages.txt` or `val.txt` into each photo's split."""
    splits: dict[str, str] = {}
    for path in sorted(folder.glob("*.txt")):
        match = _SPLIT_LIST.fullmatch(path.name)
        if not (match and (split := standard_split(match["split"]))):
            continue
        if _holds_captions(text := read_text(path)):
            continue
        for name in filter(None, map(str.strip, text.split("\n"))):
            if splits.setdefault(name, split) != split:
                raise InputError(
                    f"{path}: {name} is in both the {splits[name]} and {split} splits. "
                    "Keep each photo in one."
                )
    return splits
