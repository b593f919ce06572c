"""How runs with an older `data.rules` split their data. They stored no record of the result."""

from typing import NamedTuple

from tfscst.config.settings import DataSettings


class SplitRules(NamedTuple):
    """What a run does to keep its scores honest. For a new run, every field is true."""

    compares_sketches: bool
    """Near copies and bursts are held out together, and from each folder in proportion."""
    refuses_divided_groups: bool
    """The data's own splits may not divide a group of `data.group_by`."""
    leaves_out_leaks: bool
    """Photos that would flatter a score, such as training copies of test photos, are left out."""


def split_rules(settings: DataSettings) -> SplitRules:
    """Returns what the number `settings.rules` means for splitting."""
    is_current = settings.rules >= 2
    return SplitRules(
        compares_sketches=is_current, refuses_divided_groups=is_current, leaves_out_leaks=is_current
    )
