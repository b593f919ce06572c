"""Describes the fields of a form, and turns their values into a command's options."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from tfscst_tui.model.run import Run

Values = Mapping[str, str]
"""The text of a form's fields, by name."""

YES = "yes"
NO = "no"
_SWITCHES = ("finish_phrases",)


class Field(NamedTuple):
    """One field of a form. Where it stands for an option, `name` is that option's keyword."""

    name: str
    label: str
    hint: str = ""
    """What is shown while the field is empty."""
    value: str = ""
    choices: Sequence[tuple[str, str]] = ()
    """The label and the value of each choice, if the value is not typed."""
    is_path: bool = False


def as_options(values: Values) -> list[str]:
    """Returns the command-line options for the fields that are not empty."""
    options = []
    for name, value in sorted(values.items()):
        flag = name.replace("_", "-")
        if value and name in _SWITCHES:
            options.append(f"--{flag}" if value == YES else f"--no-{flag}")
        elif value:
            options.append(f"--{flag}={value}")  # joined, so that no value is read as an option
    return options


def stage_field(run: Run) -> Field:
    """Returns the choice among the kept weights of a run's stages, which starts at the best."""
    run.config.read()
    choices = [(run.epoch_label(epoch), epoch.stage) for epoch in run.kept_epochs]
    return Field("stage", "Stage", value=run.kept.stage if run.kept else "", choices=choices)


BEAM = Field("beam", "Beam", "A width, or auto. Empty: the run's")
SEARCH_FIELDS = (
    BEAM,
    Field("length_penalty", "Length penalty", "With a beam. Above 0 favours long captions"),
    Field("no_repeat", "No repeat", "Never repeat a run of so many words"),
    Field("min_length", "Least words"),
    Field(
        "finish_phrases",
        "Finish phrases",
        choices=[("As in the run's settings", ""), ("Never end in 'with' or 'a'", YES), ("No", NO)],
    ),
)
DECODING_FIELDS = (
    *SEARCH_FIELDS,
    Field("top", "List the best", "So many captions of the beam"),
    Field("beam_groups", "Beam groups", "Groups that avoid each other's words"),
    Field("sample", "Samples", "Draw so many captions, in place of a search"),
    Field("temperature", "Temperature", "Of the samples. Below 1 is more cautious"),
    Field("top_p", "Top p", "Sample from the likeliest words, up to this probability"),
    Field("seed", "Seed", "Of the samples"),
)
