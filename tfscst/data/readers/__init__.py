"""Reads annotation files. Each format yields records, which `collecting` turns into examples.

A format with named columns or keys gives its rows to `tables`, which finds the photo, the
captions and the split in them.
"""

from tfscst.data.readers.base import AnnotationFile, Contents, Fit, best_of
from tfscst.data.readers.delimited import open_delimited
from tfscst.data.readers.json_files import open_json
from tfscst.data.readers.lines import open_lines
from tfscst.data.readers.parquet import open_parquet
from tfscst.data.readers.workbook import open_workbook
from tfscst.support.files import UnclearEncoding, read_texts

BINARY_FORMATS = {".xlsx": open_workbook, ".xlsm": open_workbook, ".parquet": open_parquet}


def open_file(file: AnnotationFile) -> Contents:
    """Returns a file's contents in the layout that fits it best, with `Fit.NO` if none does."""
    if open_binary := BINARY_FORMATS.get(file.path.suffix.lower()):
        return open_binary(file)
    try:
        (text,) = file.read([file.path])
    except UnclearEncoding:
        # The encoding of a stray file, such as a README, does not matter.
        (text,), _ = read_texts([file.path], lenient=True)
        if _open_text(file, text).fit > Fit.NO:
            raise
    return _open_text(file, text)


def _open_text(file: AnnotationFile, text: str) -> Contents:
    if not text or text.isspace():
        return Contents("", Fit.EMPTY)
    return open_json(file, text) or best_of(
        open_as(file, text) for open_as in (open_delimited, open_lines)
    )
