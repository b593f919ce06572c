"""Lets the runs that have `data.rules: 1` read and split their data as they did in training."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, fields
from pathlib import Path

from tfscst.config.settings import DataSettings
from tfscst.support.files import possible_code_pages


@dataclass(frozen=True, eq=False)
class ReadingRules:
    """What is done today in loading a dataset, and was not done under `data.rules: 1`."""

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
    compares_sketches: bool = True
    """Hold out near copies and bursts together, and from each folder in proportion."""
    prevents_leaks: bool = True
    """Refuse splits that divide a group, and leave out the photos that would flatter a score."""
    applies_reviews: bool = True
    """Know a review by its file's name too, and let no training captions add to references."""


CURRENT_RULES = ReadingRules()
FIRST_RULES = ReadingRules(**{field.name: False for field in fields(ReadingRules)})


def reading_rules(settings: DataSettings) -> ReadingRules:
    return FIRST_RULES if settings.rules == 1 else CURRENT_RULES


def in_other_code_pages(
    all_settings: Sequence[DataSettings], files: Iterable[Path]
) -> Iterator[list[DataSettings]]:
    """Yields a run's settings with each code page that it may have guessed for its `files`.

    A run of the first rules did not store its guess, only a hash of the captions that came out.
    """
    if all_settings[0].rules > 1 or all(settings.encoding for settings in all_settings):
        return
    binary = (".xlsx", ".xlsm", ".parquet")
    text_files = sorted(path for path in files if path.suffix.lower() not in binary)
    for code_page in possible_code_pages(text_files):
        yield [
            settings.model_copy(update={"encoding": settings.encoding or code_page})
            for settings in all_settings
        ]
