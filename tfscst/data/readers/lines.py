"""Lines of a photo's name or id, a space or tab, and a caption, as in Flickr's token file."""

import re
from collections.abc import Iterator

from tfscst.data.examples import Skipped
from tfscst.data.readers.base import AnnotationFile, Contents, Fit, Record

_LINES_JUDGED = 20
_TOKEN = re.compile(r"([^\t]+?)(?<! )(?:#[a-z]+)?#\d+(?:\s(.*))?")
_CAPTION = r":?\s++(?=.*[^\W\d_])([^\t]*)"  # with a letter, so that `a.jpg 3` is no caption
_FILE_NAME = re.compile(rf"([^\t]{{1,255}}?\.(?i:jpe?g|png|gif|bmp|webp|tiff?|heic)){_CAPTION}")
_ID = re.compile(rf"((?=\S*[\d_])[^\s:]++){_CAPTION}")
_QUOTED = re.compile(r'"(?:[^"]|"")*+"')
_FORMS = (
    ("Flickr token file", Fit.SURE, _TOKEN, "name.jpg#0 caption"),
    ("Names and captions on lines", Fit.WEAK, _FILE_NAME, "name.jpg caption"),
    ("Ids and captions on lines", Fit.WEAK, _ID, "id caption"),
)


def open_lines(file: AnnotationFile, text: str) -> Contents:
    """Opens a file in the first of the forms that half of its first lines have."""

    def records(form: re.Pattern[str], example: str) -> Iterator[Record | Skipped]:
        for number, line in enumerate(map(str.strip, text.split("\n")), start=1):
            if match := form.fullmatch(line):
                caption = _cell(match[2]) if match[2] and file.settings.token_cells else match[2]
                yield Record(f"{file.name}, line {number}", match[1], (caption,))
            elif line:
                yield Skipped(f"{file.name}, line {number}", f"not of the form `{example}`")

    first = text[: 2**20].lstrip().split("\n", _LINES_JUDGED)[:_LINES_JUDGED]
    lines = [line.strip()[:1000] for line in first if line.strip()]
    for layout, fit, form, example in _FORMS:
        if 2 * sum(bool(form.fullmatch(line)) for line in lines) >= len(lines) > 0:
            return Contents(layout, fit, records(form, example))
    return Contents("", Fit.NO)


def _cell(text: str) -> str:
    """Returns the caption in the rest of a line, without a spreadsheet's quotes and other cells."""
    cell = max(text.split("\t"), key=lambda cell: len(cell.split())) if "\t" in text else text
    return cell[1:-1].replace('""', '"') if _QUOTED.fullmatch(cell) else cell
