"""Flickr's token file: `name.jpg#0 caption` on each line."""

import re

from tfscst.data.examples import Example
from tfscst.data.readers.base import AnnotationFile, Fit, Reader

_LINE = re.compile(r"(?P<name>[^\t]+?)(?<! )(?:#[a-z]+)?#\d+(?:\s(?P<caption>.*))?")
_LINES_SNIFFED = 20


class FlickrReader(Reader):
    layout = "Flickr token file"

    def fit(self, file: AnnotationFile) -> Fit:
        lines = [line.strip() for line in file.text.lstrip().split("\n", _LINES_SNIFFED)]
        matches = [bool(_LINE.fullmatch(line)) for line in lines[:_LINES_SNIFFED] if line]
        return Fit.SURE if matches and 2 * sum(matches) >= len(matches) else Fit.NO

    def read(self, file: AnnotationFile) -> list[Example]:
        by_name: dict[str, Example] = {}
        for number, line in enumerate(map(str.strip, file.text.split("\n")), start=1):
            where = f"{file.name}, line {number}"
            if match := _LINE.fullmatch(line):
                if (name := match["name"]) not in by_name:
                    by_name[name] = file.example(name, name, where)
                file.add_caption(by_name[name], match["caption"], where)
            elif line:
                file.skip(where, "not of the form `name.jpg#0 caption`")
        return list(by_name.values())
