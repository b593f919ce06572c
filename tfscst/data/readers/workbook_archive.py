"""Rewrites a workbook's archive into a form that openpyxl reads, and reads quickly."""

import io
import re
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from tfscst.support.errors import InputError

_LARGEST_UNPACKED = 500 * 10**6
_BLOCK_BYTES = 2**23
_STRICT_NAMESPACE = re.compile(rb'"http://purl\.oclc\.org/ooxml/(\w+)/')
_USUAL_NAMESPACE = rb'"http://schemas.openxmlformats.org/\1/2006/'
# A run of empty elements, and what follows it if that is an end or states its own place.
_EMPTY = r"(?P<last><{0} [^>]{{0,999}}+(?:(?<=/)>|></{0}>)\s*)+(?=(?P<independent><{0} r=|</)?)"
_EMPTY_CELLS = re.compile(_EMPTY.format(r"(?:\w+:)?c").encode())
_EMPTY_ROWS = re.compile(_EMPTY.format(r"(?:\w+:)?row").encode())


def plain_copy(path: Path, keeps_escapes: bool) -> io.BytesIO:
    """Returns a workbook without pictures or empty cells, and in the usual Open XML, not Strict.

    Formatting whole rows can write 16,384 empty cells for each, all of which openpyxl would parse.

    Args:
        keeps_escapes: Whether to hide `_x005F_`, the escape of an underscore, from openpyxl. It
            undoes that one alone, after which text that looks like an escape passes for one.
    """
    copy = io.BytesIO()
    with (
        zipfile.ZipFile(path) as source,
        zipfile.ZipFile(copy, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as target,
    ):
        sizes = {part.filename: part.file_size for part in source.infolist()}
        pictures = {name for name in sizes if "/media/" in name}
        if sum(sizes[name] for name in sizes.keys() - pictures) > _LARGEST_UNPACKED:
            raise InputError(f"{path} unpacks to over the limit of 500 MB. Save it as CSV.")
        for name in sizes:
            with source.open(name) as part, target.open(name, "w") as rewritten:
                for xml in map(_plain, () if name in pictures else _blocks(part)):
                    rewritten.write(xml.replace(b"_x005F_", b"_x005f_") if keeps_escapes else xml)
    return copy


def _blocks(part: IO[bytes]) -> Iterator[bytes]:
    """Yields a part in blocks, each of which ends with a whole tag if it has one."""
    rest = b""
    while block := part.read(_BLOCK_BYTES):
        block = rest + block
        end = block.rfind(b">") + 1 or len(block)
        yield block[:end]
        rest = block[end:]
    yield rest


def _plain(xml: bytes) -> bytes:
    xml = _STRICT_NAMESPACE.sub(_USUAL_NAMESPACE, xml)
    return _EMPTY_ROWS.sub(_needed_part, _EMPTY_CELLS.sub(_needed_part, xml))


def _needed_part(run: re.Match[bytes]) -> bytes:
    """Returns what must stay of a run, since an element without `r` lies next to the one before."""
    if run["independent"]:
        return b""
    return run["last"] if b" r=" in run["last"] else run[0]
