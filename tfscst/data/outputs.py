"""Recognizes the tables and results that tfscst's commands write, which are not annotations."""

import re
from contextlib import suppress
from pathlib import Path

_BYTES_SNIFFED = 2**12
_OWN_START = re.compile(
    rb"mean_log_probability"  # caption --output
    rb"|\Wcaption\W.*\Wtext\W.*\WCIDEr\W"  # evaluate --per-image
    rb'|^\[\{"image_id": [^\n]*?, "caption": "[^\n]*?"\}(?:, \{"image_id": |\]\n)',  # --results
    re.DOTALL,
)


def is_own_output(path: Path) -> bool:
    """Returns whether a file is one of `caption --output`, `--per-image` or `--results`."""
    with suppress(OSError), path.open("rb") as file:
        is_marked = bool(_OWN_START.search(file.read(_BYTES_SNIFFED)))
        return is_marked or path.with_name(f".{path.name}.tfscst").exists()
    return False
