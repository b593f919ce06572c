"""Lets the runs that have `data.rules: 1` read their annotations as they did in training."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol, TypeVar

from tfscst.config.settings import DataSettings
from tfscst.support.errors import InputError
from tfscst.support.files import possible_code_pages
from tfscst.support.terminal import muted


@dataclass(frozen=True, eq=False)
class ReadingRules:
    """What the readers of annotations do today, and did not do under `data.rules: 1`."""

    is_strict: bool = True
    """Refuse files past a limit, missing shards, unreadable files, and doubtful names or text."""
    weighs_contents: bool = True
    """Choose files and columns by what they hold and find, also inside nested records."""
    cleans_cells: bool = True
    """Undo HTML, spreadsheets' escapes and wrapped lines, and use a user's corrections."""
    finds_more_splits: bool = True
    """Know split names such as `eval` and `partial-train`, and look for splits in more places."""
    skips_other_files: bool = True
    """Pass over run folders, logs and tfscst's own outputs."""


CURRENT_RULES = ReadingRules()
FIRST_RULES = ReadingRules(
    is_strict=False,
    weighs_contents=False,
    cleans_cells=False,
    finds_more_splits=False,
    skips_other_files=False,
)


def reading_rules(settings: DataSettings) -> ReadingRules:
    return FIRST_RULES if settings.rules == 1 else CURRENT_RULES


class _Loaded(Protocol):
    """What is needed here of a `Dataset`, which this package may not import."""

    files: set[Path]

    def digests(self) -> dict[str, str]: ...


_DatasetT = TypeVar("_DatasetT", bound=_Loaded)


def load_as_trained(
    load: Callable[[DataSettings, Sequence[DataSettings]], _DatasetT],
    first: DataSettings,
    more: Sequence[DataSettings],
    digests: Mapping[str, str] | None,
) -> _DatasetT:
    """Calls `load` in the code page that gives a run's `digests`, or else as usual.

    A run of rules 1 did not store the code page that it guessed, only a hash of its captions.
    """
    dataset = load(first, more)
    if first.rules > 1 or not digests or dataset.digests() == digests:
        return dataset
    if all(settings.encoding for settings in (first, *more)):
        return dataset  # nothing was guessed, so the data itself has changed
    binary = (".xlsx", ".xlsm", ".parquet")
    text_files = sorted(path for path in dataset.files if path.suffix.lower() not in binary)
    for code_page in possible_code_pages(text_files):
        tried = [
            settings.model_copy(update={"encoding": settings.encoding or code_page})
            for settings in (first, *more)
        ]
        with suppress(InputError), muted():
            other = load(tried[0], tried[1:])
            if other.digests() == digests:
                return other
    return dataset
