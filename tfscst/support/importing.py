"""Imports users' own code by the name that a config gives."""

import pkgutil
import re
import sys
from pathlib import Path
from typing import Any

from tfscst.support.errors import InputError

_IMPORT_PATH = re.compile(r"\w+(\.\w+)*[.:]\w+")


def is_import_path(name: str) -> bool:
    return bool(_IMPORT_PATH.fullmatch(name))


def import_callable(path: str, key: str) -> Any:
    """Returns what `module:name` names. The working folder is searched last."""
    if (here := str(Path.cwd())) not in sys.path:
        sys.path.append(here)
    try:
        found = pkgutil.resolve_name(path)
    except (Exception, SystemExit) as error:  # a module may raise anything
        raise InputError(
            f"{key}: '{path}' cannot be imported ({type(error).__name__}: {error}). Write "
            "module:name, for a module that is installed, on PYTHONPATH or in the working folder."
        ) from None
    if not callable(found):
        raise InputError(f"{key}: '{path}' is a {type(found).__name__}, which cannot be called.")
    return found
