"""The arguments and options that several commands share."""

import re
from collections.abc import Callable
from inspect import Parameter, signature
from typing import Annotated, Any, Literal

from typer import Argument, Option

Config = Annotated[str, Argument(help="A YAML file, or a shipped config, such as att2all.")]
Model = Annotated[
    str,
    Argument(help="A run, a packed model or a pretrained captioner: a folder or hf://OWNER/NAME."),
]
Data = Annotated[str | None, Option(metavar="PATH", help="An annotation file or dataset folder.")]
Images = Annotated[str | None, Option(metavar="DIR", help="The photos' folder, if not found.")]
Features = Annotated[
    str | None, Option(metavar="PATH", help="Ready-made features: .npy or .npz files, or TSV.")
]
Overrides = Annotated[
    list[str] | None, Option("--set", metavar="KEY=VALUE", help="Change a setting. Repeatable.")
]
DataOverrides = Annotated[
    list[str] | None,
    Option("--set", metavar="data.KEY=VALUE", help="Name the data's columns or sheet. Repeatable."),
]
Ensemble = Annotated[
    list[str] | None, Option(metavar="RUN[:STAGE]", help="Average with this run. Repeatable.")
]
Stage = Annotated[str | None, Option(metavar="NAME", help="The stage to use. Default: the best.")]
Precision = Annotated[
    Literal["auto", "int8", "float32"] | None,
    Option(help="The number type to run in. Default: the model's encoder.precision."),
]
TrustCode = Annotated[
    bool, Option("--trust-code", help="Allow Python code to be imported from the run's folder.")
]
Overwrite = Annotated[
    bool, Option("--overwrite", help="Replace files that were changed, or that others wrote.")
]
Match = Annotated[bool, Option("--match", help="Also measure how well captions fit their photos.")]
AsJson = Annotated[bool, Option("--json", help="Print JSON.")]
SeveralData = Annotated[
    list[str] | None,
    Option(metavar="PATH", help="An annotation file or dataset folder. Repeat it to mix."),
]
SeveralImages = Annotated[
    list[str] | None,
    Option(metavar="DIR", help="The photos' folder, if not found: one, or one for each --data."),
]


def _beam_width(text: str | None) -> int | str | None:
    """Returns a number as one. The estimator accepts or refuses any other text."""
    return int(text) if text and re.fullmatch(r"-?[0-9]{1,9}", text) else text


# The keys of a config's `decoding` section, each with its type, its metavar and its help.
SEARCHING = {
    "beam": (
        str,
        "N|auto",
        "The beam's width, or the best on validation. Default: the run's, or 1.",
    ),
    "beam_groups": (int, "G", "Divide the beam into groups that avoid each other's words."),
    "group_penalty": (float, "P", "How strongly they do. Default: 1."),
    "length_penalty": (float, "A", "Rank a beam by log probability / length^A."),
    "no_repeat": (int, "N", "Never repeat a run of N words."),
    "min_length": (int, "N", "Write at least N words."),
    "finish_phrases": (bool, None, "Never end in a word such as 'with' or 'a'."),
}
SAMPLING = {
    "sample": (int, "N", "Draw N captions at random."),
    "temperature": (float, "T", "Sample with this temperature."),
    "top_p": (float, "P", "Sample from the likeliest words, up to this probability."),
    "seed": (int, "N", "The samples' seed. Default: 0."),
}
ONE_SAMPLE = {"sample": (int, "1", "Score a random sample for each photo.")}


def with_decoding(options: dict[str, Any]) -> Callable[[Any], Any]:
    """Gives a command these options in place of its last parameter, `**decoding`, which gets them.

    Typer reads a command's options from its signature. One that is not given has the value None.
    """

    def decorate(command: Any) -> Any:
        *parameters, _ = signature(command).parameters.values()
        for name, (kind, metavar, text) in options.items():
            callback = _beam_width if name == "beam" else None
            option = Option(None, metavar=metavar, help=text, callback=callback)
            added = Parameter(name, Parameter.KEYWORD_ONLY, default=option, annotation=kind | None)
            parameters.append(added)
        command.__signature__ = signature(command).replace(parameters=parameters)
        return command

    return decorate
