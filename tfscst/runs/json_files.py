"""Reads the JSON files of runs and packed models as pydantic models."""

from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel, ValidationError

from tfscst.support import files
from tfscst.support.errors import InputError

Model = TypeVar("Model", bound=BaseModel)


def read_as(path: Path, model: type[Model]) -> Model:
    """Returns a file's contents, or raises `InputError` if they do not fit `model`."""
    try:
        return model.model_validate(files.read_json(path))
    except ValidationError:
        raise InputError(f"{path} is damaged. Restore it from a copy.") from None


def check_format(path: Path, newest: int, subject: str) -> None:
    """Raises `InputError` if the file's `format` is above `newest`.

    Args:
        subject: the words of the message that come before the file's format number.
    """
    stored = files.read_json(path)
    version = stored.get("format") if isinstance(stored, dict) else None
    if isinstance(version, int) and version > newest:
        raise InputError(
            f"{subject} {version}, and this tfscst reads up to {newest}. Upgrade tfscst."
        )
