"""Imports users' own code by the name that a config gives.

A run may come from a stranger, and its config may name a file that came with it. So code inside a
run's folder is imported only if the user has put that folder on Python's path.
"""

import pkgutil
import re
import sys
from collections.abc import Iterator
from importlib.machinery import PathFinder
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from tfscst.support.errors import InputError
from tfscst.support.terminal import log

_IMPORT_PATH = re.compile(r"\w+(\.\w+)*[.:]\w+")
_MARKS_OF_A_RUN = ("run.json", ".launch.json")


def is_import_path(name: str) -> bool:
    """Returns whether `name` has the form `module:name` or `module.name`."""
    return bool(_IMPORT_PATH.fullmatch(name))


def import_callable(path: str, key: str) -> Any:
    """Imports the function or class that `path` names, and says from which file.

    Messages name the setting `key`.
    """
    for module, file in check_importable(path, key).items():
        if module not in sys.modules:
            log.info(f"Importing {file} for {key}.")
    try:
        imported = pkgutil.resolve_name(path)
    except (Exception, SystemExit) as error:  # a module may raise anything
        raise _failure(path, key, f"{type(error).__name__}: {error}") from None
    if not callable(imported):
        raise InputError(f"{key}: '{path}' is a {type(imported).__name__}, which cannot be called.")
    return imported


def check_importable(path: str, key: str) -> dict[str, Path]:
    """Returns the files that importing `path` would run, by module. It imports nothing.

    Raises:
        InputError: if there is no such module, or a file lies in a run that is not trusted.
    """
    trust(Path.cwd())
    names = path.partition(":")[0].split(".")
    if names[0] not in sys.modules and not find_spec(names[0]):
        raise _failure(path, key, f"there is no module '{names[0]}'")
    files = dict(_module_files(names))
    searched = [Path(entry).resolve() for entry in sys.path]
    for file in files.values():
        for run in runs_around(file):
            if not any(entry.is_relative_to(run) for entry in searched):
                raise InputError(
                    f"{key}: '{path}' would run {file}, which is code inside the run {run}. Read "
                    "that file, and if you trust it, add --trust-code."
                )
    return files


def trust(folder: Path) -> None:
    """Lets this process import from a folder, after everything else on Python's path."""
    entry = str(folder.absolute())
    if entry not in sys.path:
        sys.path.append(entry)


def runs_around(path: Path) -> list[Path]:
    """Returns the runs' folders that are or hold `path`, before or after its links are followed."""
    folders = {folder.resolve() for folder in (path, *path.parents, *path.resolve().parents)}
    return sorted(
        folder for folder in folders if any((folder / mark).exists() for mark in _MARKS_OF_A_RUN)
    )


def _module_files(names: list[str]) -> Iterator[tuple[str, Path]]:
    """Yields the packages along a dotted name and then the module, each with its file.

    `importlib.util.find_spec` would import the packages on its way.
    """
    folders = None  # which stands for Python's path
    for depth, name in enumerate(names, start=1):
        if depth == 1 and name not in sys.modules:
            spec = find_spec(name)  # which also knows editable installs
        else:
            spec = PathFinder.find_spec(name, folders)
        if spec is None:
            return
        if spec.has_location and spec.origin:
            yield ".".join(names[:depth]), Path(spec.origin)
        folders = list(spec.submodule_search_locations or ())


def _failure(path: str, key: str, why: str) -> InputError:
    return InputError(
        f"{key}: '{path}' cannot be imported ({why}). Write module:name, for a module that is "
        "installed, on PYTHONPATH or in the working folder. --trust-code adds the run's folder."
    )
