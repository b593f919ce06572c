"""Recognizes the tables and results that tfscst's commands write, which are not annotations."""

import os
import re
from contextlib import suppress
from pathlib import Path

from tfscst.runs.outputs import Output

_BYTES_SNIFFED = 2**13
_TEXT = rb'"(?:[^"\\]|\\.)*"'
_RESULT = re.compile(rb'\{"image_id": (-?\d+|%s), "caption": %s\}' % (_TEXT, _TEXT))


def is_own_output(path: Path) -> bool:
    """Returns whether a file is one of `caption --output`, `--per-image` or `--results`."""
    with suppress(OSError), path.open("rb") as file:
        start = file.read(_BYTES_SNIFFED)
        if b"mean_log_probability" in start or (b"CIDEr" in start and b"references" in start):
            return True
        if start.startswith(b"[") and _RESULT.match(start, 1):
            # References in the same form have several captions for an image, or end otherwise.
            ids = _RESULT.findall(start)
            file.seek(-2, os.SEEK_END)
            if len(set(ids)) == len(ids) and file.read() == b"]\n":
                return True
        return Output(path, "").receipt.exists()
    return False


def is_corrected(path: Path) -> bool:
    """Returns whether an output's receipt shows that someone has changed it."""
    output = Output(path, "")
    return "digests" in output.last_entry() and not output.is_unchanged()
