"""The settings that decide how a trained decoder writes its captions."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Annotated, Any, Literal, Self

from pydantic import Field, ValidationError

from tfscst.config.values import WIDEST_BEAM, Number, Settings, Weight, Whole, Width
from tfscst.support.errors import InputError, suggest
from tfscst.support.terminal import log

PRUNING_MARGIN = 5.0
_SAMPLING_KEYS = ("temperature", "top_p", "seed")
_BEAM_KEYS = ("beam_groups", "group_penalty", "length_penalty")


class DecodingOptions(Settings):
    """A config's `decoding` section. Each is also an option of the commands, and a keyword."""

    beam: Width | Literal["auto"] = 1
    """The beam's width. 1 is greedy decoding, and `auto` the best width on validation."""
    beam_groups: Width = 1
    """Divides the beam into groups that avoid each other's words, for more varied captions."""
    group_penalty: Weight = 1
    """Subtracted from a word's log probability in a beam group if an earlier group chose that word
    at the same step."""
    length_penalty: Annotated[float, Field(ge=-10, le=10), Number] = 0
    """A beam ranks by log probability ÷ length to this power. Above 0 favours long captions."""
    sample: Annotated[int, Field(ge=0, le=WIDEST_BEAM), Number] = 0
    """Draws this many captions at random, in place of a search."""
    temperature: Annotated[float, Field(ge=0.001, le=1000), Number] = 1
    """Divides the logits that are sampled from. Below 1 is more cautious."""
    top_p: Annotated[float, Field(gt=0, le=1), Number] = 1
    """Samples only from the likeliest words that together have this probability."""
    seed: Annotated[int, Field(ge=0, lt=2**31), Number] = 0
    """Decides the samples, together with each photo's name."""
    no_repeat: Whole = 0
    """Forbids repeating any sequence of this many words in a caption. 0 allows repeats."""
    min_length: Whole = 0
    """The fewest words in a caption."""
    finish_phrases: bool = False
    """No caption ends in an English word that needs another, such as `with` or `a`."""

    def overridden(self, given: Mapping[str, Any], top: int | None = None) -> Self:
        """Returns these defaults with a command's options, of which None means not given.

        Asking for a search turns sampling off, and the reverse. `top` widens a default beam.
        """
        given = {key: value for key, value in given.items() if value is not None}
        sampling = [key for key in ("sample", "temperature", "top_p") if given.get(key)]
        searching = [key for key in ("beam", "beam_groups") if given.get(key, 1) != 1]
        if top and top > 1:
            searching.append("top")
        if sampling and searching:
            raise InputError(
                f"{_flag(sampling[0])} draws captions at random, and {_flag(searching[0])} "
                "searches for the likeliest. Choose one. --sample N lists N captions."
            )
        implied = {}
        if sampling:
            implied["sample"] = self.sample or 1
        elif top or given.keys() & {"beam", "beam_groups"}:
            implied["sample"] = 0
        options = self._validated(self.model_dump() | implied | given)
        options = options.model_copy(update=options._fitting_beam(given, top or 1))

        for key in options.changed(*given):
            if key in _BEAM_KEYS and options.beam == 1:
                log.warning(f"{_flag(key)} has no effect without a --beam above 1.")
            elif key in _SAMPLING_KEYS and not options.sample:
                log.warning(f"{_flag(key)} has no effect without --sample.")
        unused = self.changed("temperature", "top_p")
        if unused and not (self.sample or options.sample):
            log.warning(f"decoding.{unused[0]} has no effect without decoding.sample.")
        return options

    def _fitting_beam(self, given: Mapping[str, Any], top: int) -> dict[str, int]:
        """Returns what must change, of what was not given, for the groups to divide the beam."""
        groups = self.beam_groups
        if self.sample:
            return {"beam": 1, "beam_groups": 1}
        if "beam" not in given and self.beam != "auto":
            return {"beam": math.ceil(max(self.beam, top) / groups) * groups}
        if groups == 1 or (self.beam != "auto" and self.beam % groups == 0):
            return {}
        if "beam_groups" in given:
            raise InputError(
                f"--beam-groups {groups} needs a beam that it divides, such as --beam {2 * groups}."
            )
        return {"beam_groups": 1}

    @classmethod
    def _validated(cls, values: Mapping[str, Any]) -> Self:
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            problem = error.errors()[0]
        key = str(problem["loc"][0])
        if key not in cls.model_fields:
            raise InputError(f"'{key}' is no decoding option. {suggest(key, cls.model_fields)}")
        if key == "beam":
            raise InputError(
                f"The beam is {values[key]}. Choose a width from 1 to {WIDEST_BEAM}, or auto."
            )
        raise InputError(f"{_flag(key)} is {values[key]}. {problem['msg'].replace('Input', 'It')}.")

    def describe(self) -> str:
        """Lists the options, other than the beam's width, that have an effect. It may be empty."""
        keys = []
        if self.sample:
            keys += ["sample", *_SAMPLING_KEYS]
        elif self.beam != 1:
            keys += _BEAM_KEYS
        keys += ["no_repeat", "min_length", "finish_phrases"]
        return ",".join(f"{_flag(key)[2:]}({getattr(self, key):g})" for key in self.changed(*keys))


@dataclass(frozen=True)
class DecodingSettings:
    """One value that travels from a command's options to the decoding loop.

    Attributes:
        max_length: the most tokens in a caption, including EOS.
        beam: the beam's width, which settles that of `options`. 1 is greedy decoding.
        top: how many captions a search returns for each image.
        margin: hypotheses this far below the best partial one, in log probability, are dropped.
    """

    max_length: int
    beam: int = 1
    top: int = 1
    margin: float = PRUNING_MARGIN
    options: DecodingOptions = DecodingOptions()  # noqa: RUF009  (it is immutable)

    def __post_init__(self) -> None:
        if not 1 <= self.top <= self.beam:
            raise ValueError(
                f"top is {self.top}, but must be from 1 to the beam's width, {self.beam}."
            )
        if self.options.min_length > self.max_length:
            raise InputError(
                f"--min-length is {self.options.min_length}, but this model writes at most "
                f"{self.max_length} (decoder.max_length). Choose less."
            )

    @property
    def rows(self) -> int:
        """The number of captions that are decoded together for each image."""
        return self.options.sample or self.beam

    def listing(self, top: int) -> Self:
        """Returns the settings of a search for `top` captions, with a beam that is wide enough."""
        groups = self.options.beam_groups
        return replace(self, beam=math.ceil(max(self.beam, top) / groups) * groups, top=top)


def _flag(key: str) -> str:
    return f"--{key.replace('_', '-')}"
