"""Checks the paths that commands write to, before the work that would be wasted."""

import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from tfscst.runs.folder import RunFolder
from tfscst.support.errors import InputError
from tfscst.support.files import absolute


def check_writable(path: Path, option: str, inputs: Iterable[str | Path] = ()) -> None:
    """Refuses an output file that cannot be written, is a run's own, or is among `inputs`."""
    folder = next(parent for parent in absolute(path).parents if parent.exists())
    if path.is_dir() or not (folder.is_dir() and os.access(folder, os.W_OK)):
        raise InputError(f"{option} {path}: no file can be written there. Choose another path.")
    check_harmless([path], option, inputs)


def check_harmless(paths: Iterable[Path], option: str, inputs: Iterable[str | Path] = ()) -> None:
    """Refuses outputs that are among any run's own files, or would replace one of `inputs`.

    Args:
        option: the option that named the outputs.
        inputs: the files that the command reads. A folder stands for every file that it holds.
    """
    existing: dict[object, Path] = {}
    for path in paths:
        for place in {absolute(path), path.resolve()}:
            for folder in place.parents:
                if (run := RunFolder(folder)).exists() and run.owns(place):
                    raise InputError(
                        f"{option} {path}: that path belongs to the run {folder}, which writing "
                        "there would damage. Choose another."
                    )
            if place.exists():
                existing |= {_identity(each): path for each in (place, *place.parents)}
    for source in inputs if existing else ():
        if replaced := existing.get(_identity(Path(source))):
            raise InputError(
                f"{option} {replaced}: that would replace one of this command's inputs "
                f"({source}). Choose another path."
            )


def _identity(path: Path) -> object:
    """Returns what is equal for all the names of one file, whatever their links or case."""
    with suppress(OSError):
        return (status := path.stat()).st_dev, status.st_ino
    return path
