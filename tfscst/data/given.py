"""Turns the `data`, `images` and `features` that `fit` is given into settings."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any, cast

from tfscst.config.loading import data_overrides
from tfscst.support.errors import InputError

GivenPaths = str | Path | Sequence[str | Path]
_Records = Iterable[Mapping[str, Any]]
GivenData = GivenPaths | _Records | Mapping[str, _Records]


def data_settings(
    data: GivenData | None,
    images: GivenPaths | None,
    features: str | Path | None,
    cache: Callable[[], Path],
) -> dict[str, Any]:
    """Returns overrides by dotted key. Records are first stored under the folder `cache()`."""
    if (paths := _as_paths(data)) is None:
        from tfscst.data.records import store_records  # its libraries are slow to import

        paths = [str(store_records(cast(_Records, data), cache()))]
    folders = _as_paths(images) or []
    if len(folders) > 1 and len(folders) != len(paths):
        raise InputError("Give one --images for all of the datasets, or one for each --data.")
    overrides = data_overrides(
        path=paths[0] if paths else None, images=folders[0] if folders else None, features=features
    )
    more = [{"path": path} for path in paths[1:]]
    for settings, folder in zip(more, folders[1:], strict=False):
        settings["images"] = folder
    return overrides | ({"more_data": more} if more else {})


def _as_paths(given: object) -> list[str] | None:
    """Returns the given paths as a list, which is empty for None. Returns None for records."""
    if given is None:
        return []
    if isinstance(given, str | PathLike):
        return [str(given)]
    if isinstance(given, list | tuple) and given and isinstance(given[0], str | PathLike):
        return list(map(str, given))
    return None
