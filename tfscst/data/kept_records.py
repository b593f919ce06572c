"""Gives a run its own copy of records that came from Python, and exist nowhere else on disk."""

import filecmp
import re
import shutil
from pathlib import Path

from tfscst.config.paths import with_paths
from tfscst.config.settings import Config
from tfscst.runs.folder import RunFolder
from tfscst.support import files

RECORDS_FILE = "records.jsonl"
_STORED = re.compile(rf".*/records/(?P<digest>[0-9a-f]{{32}})/{RECORDS_FILE}", re.DOTALL)


def with_own_records(config: Config, run: RunFolder) -> Config:
    """Returns the config with any stored records in the run's folder, having copied them there."""

    def own(path: str) -> str:
        if not (stored := _STORED.fullmatch(path)):
            return path
        folder = files.absolute(run.records / stored["digest"])
        link_records(Path(path).parent, folder)
        return str(folder / RECORDS_FILE)

    return with_paths(config, own)


def link_records(source: Path, target: Path) -> None:
    """Makes `target` hold the files of `source`, which on one disk takes no further space."""
    for path in sorted(source.rglob("*")):  # the photos come before the file that lists them
        copy = target / path.relative_to(source)
        if path.is_file() and not (copy.is_file() and filecmp.cmp(path, copy)):
            with files.atomic(copy) as scratch:
                try:
                    scratch.hardlink_to(path)
                except OSError:
                    shutil.copy2(path, scratch)
