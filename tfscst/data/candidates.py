"""Tells from their names and their first bytes which files of a folder may hold annotations."""

import os
import re
from contextlib import suppress
from pathlib import Path

from tfscst.data.feature_search import is_feature_table
from tfscst.data.folders import Folder
from tfscst.data.readers import BINARY_FORMATS
from tfscst.data.readers.sidecar import has_photo_beside, sidecars_in

MOST_TEXT_FILES = 100  # a folder with more .txt files than this is taken to hold sidecars
_SUFFIXES = (".json", ".jsonl", ".ndjson", ".txt", ".token", ".csv", ".tsv", *BINARY_FORMATS)
# COCO's and Flickr8k's downloads hold these beside the captions. Some are huge.
_NOT_CAPTIONS = re.compile(
    r"^(instances_|person_keypoints_|stuff_|panoptic_|image_info_)|\.lemma\."
)
_SIGN_OF_CAPTIONS = re.compile(rb"caption|annotation|\.(jpe?g|png|webp|tiff?|heic)", re.IGNORECASE)
_STRAY = re.compile(
    r"readme|licen[cs]e|(.*[-_.])?(log|config|args|state|metrics|history|infos?)", re.IGNORECASE
)
_BYTES_SNIFFED = 2**16


def candidates_in(folder: Folder, rules: int) -> list[Path]:
    """Returns the files of a folder that may hold annotations, judging mostly by their names."""
    text_files = sidecars_in(folder, rules)
    sidecars = set(text_files) if len(text_files) > MOST_TEXT_FILES else set()
    paths = (
        folder.path / name
        for name in folder.files_ending(*_SUFFIXES)
        if name not in sidecars
        and not _NOT_CAPTIONS.search(name)
        and not has_photo_beside(folder, name)
    )
    files = [path for path in paths if path.is_file() and not is_feature_table(path)]
    if rules == 1:
        return files
    # A file such as `val_log.csv` must not be taken for a split's captions.
    return [path for path in files if not _STRAY.fullmatch(path.stem) or may_hold_captions(path)]


def may_hold_captions(path: Path) -> bool:
    """Returns whether a file's name or start suggests more than a note or a program's file."""
    if path.stem.lower() in ("readme", "license", "licence"):
        return False
    if path.suffix.lower() not in BINARY_FORMATS:
        with suppress(OSError), path.open("rb") as file:
            start = file.read(_BYTES_SNIFFED).replace(b"\0", b"").strip()
            return not start or bool(_SIGN_OF_CAPTIONS.search(os.fsencode(path.name) + start))
    return True
