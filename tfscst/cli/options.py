"""The arguments and options that several commands share."""

import re
from typing import Annotated, Any

from typer import Argument, Context, Option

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
Beam = Annotated[
    str | None,
    Option(
        metavar="N|auto",
        help="The beam's width, or the best on validation. Default: the run's, or 1.",
    ),
]
Ensemble = Annotated[
    list[str] | None, Option(metavar="RUN[:STAGE]", help="Average with this run. Repeatable.")
]
Stage = Annotated[str | None, Option(metavar="NAME", help="The stage to use. Default: the best.")]
TrustCode = Annotated[
    bool, Option("--trust-code", help="Allow Python code to be imported from the run's folder.")
]
Overwrite = Annotated[
    bool, Option("--overwrite", help="Replace files that were changed, or that others wrote.")
]
AsJson = Annotated[bool, Option("--json", help="Print JSON.")]
SeveralData = Annotated[
    list[str] | None,
    Option(metavar="PATH", help="An annotation file or dataset folder. Repeat it to mix."),
]
SeveralImages = Annotated[
    list[str] | None,
    Option(metavar="DIR", help="The photos' folder, if not found: one, or one for each --data."),
]
BeamGroups = Annotated[
    int | None,
    Option(metavar="G", help="Divide the beam into groups that avoid each other's words."),
]
GroupPenalty = Annotated[
    float | None, Option(metavar="P", help="How strongly they do. Default: 1.")
]
LengthPenalty = Annotated[
    float | None, Option(metavar="A", help="Rank a beam by log probability / length^A.")
]
NoRepeat = Annotated[int | None, Option(metavar="N", help="Never repeat a run of N words.")]
MinLength = Annotated[int | None, Option(metavar="N", help="Write at least N words.")]
FinishPhrases = Annotated[bool | None, Option(help="Never end in a word such as 'with' or 'a'.")]
Sample = Annotated[int | None, Option(metavar="N", help="Draw N captions at random.")]
Temperature = Annotated[float | None, Option(metavar="T", help="Sample with this temperature.")]
TopP = Annotated[
    float | None,
    Option(metavar="P", help="Sample from the likeliest words, up to this probability."),
]
Seed = Annotated[int | None, Option(metavar="N", help="The samples' seed. Default: 0.")]


def decoding_options(context: Context) -> dict[str, Any]:
    """Returns those of a command's options that are keys of a config's `decoding` section."""
    from tfscst.config.decoding import DecodingOptions

    given = {
        key: value for key, value in context.params.items() if key in DecodingOptions.model_fields
    }
    # Other text is left for the estimator to accept or refuse.
    is_number = re.fullmatch(r"-?[0-9]{1,9}", given["beam"] or "")
    return given | ({"beam": int(given["beam"])} if is_number else {})
