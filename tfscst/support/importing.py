"""Imports users' own code by the name that a config gives."""

import pkgutil
import re
import sys
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from tfscst.support.errors import InputError

_IMPORT_PATH = re.compile(r"\w+(\.\w+)*[.:]\w+")


def is_import_path(name: str) -> bool:
    """Returns whether `name` has the form `module:name` or `module.name`."""
    return bool(_IMPORT_PATH.fullmatch(name))


def import_callable(path: str, key: str) -> Any:
    """Imports the function or class that `path` names. Errors name the setting `key`."""
    _search_the_working_folder_last()
    try:
        imported = pkgutil.resolve_name(path)
    except (Exception, SystemExit) as error:  # a module may raise anything
        raise _failure(path, key, f"{type(error).__name__}: {error}") from None
    if not callable(imported):
        raise InputError(f"{key}: '{path}' is a {type(imported).__name__}, which cannot be called.")
    return imported


def check_findable(path: str, key: str) -> None:
    """Raises `InputError` unless the top-level module of `path` exists. It imports nothing."""
    _search_the_working_folder_last()
    if not find_spec(module := re.split("[.:]", path)[0]):
        raise _failure(path, key, f"there is no module '{module}'")


def _search_the_working_folder_last() -> None:
    if (here := str(Path.cwd())) not in sys.path:
        sys.path.append(here)


def _failure(path: str, key: str, why: str) -> InputError:
    return InputError(
        f"{key}: '{path}' cannot be imported ({why}). Write module:name, for a module that is "
        "installed, on PYTHONPATH or in the working folder."
    )
