"""What the JSON files of a run hold, and how they are checked. docs/training.md has more."""

import gzip
import json
import zlib
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, NotRequired, TypeVar

from pydantic import BaseModel, TypeAdapter
from typing_extensions import TypedDict  # pydantic refuses typing's before Python 3.12

from tfscst.support import files
from tfscst.support.errors import InputError

FORMAT_VERSION = 3
Contents = TypeVar("Contents")
_validator: Callable[[Any], TypeAdapter] = cache(TypeAdapter)


def read_as(path: Path, kind: type[Contents], key: str = "") -> Contents:
    """Returns a file's JSON, or its value under `key`. Raises `InputError` if it is no `kind`."""
    try:
        if path.suffix == ".gz":
            stored = json.loads(gzip.decompress(path.read_bytes()))
        else:
            stored = files.read_json(path)
        return _validator(kind).validate_python(stored[key] if key else stored)
    except (OSError, EOFError, zlib.error, ValueError, KeyError, TypeError):
        raise InputError(f"{path} is damaged. Restore it from a copy.") from None


def check_format(path: Path, newest: int, subject: str) -> None:
    """Raises `InputError` if the file's `format` is above `newest`. `subject` opens the message."""
    version = read_as(path, dict).get("format")
    if isinstance(version, int) and version > newest:
        raise InputError(
            f"{subject} {version}, and this tfscst reads up to {newest}. Upgrade tfscst."
        )


class RunMetadata(BaseModel):
    """What the weights depend on beyond the config."""

    format: int = FORMAT_VERSION
    begun_by: str | None = None
    """The version of tfscst that began the run. Those before 0.2.0 left it out."""
    demo: bool
    dataset: dict[str, str]
    """A hash of the photos' names and captions, by split."""
    encoder_weights: str
    """A hash of the encoder's weights."""
    feature_size: int
    regions: int | None
    """The number of cells in the grid. Ready-made features have none."""
    photo_suffixes: dict[str, int] = {}
    """The number of training photos with each file extension, in lower case."""
    model_labelled: int = 0
    """How many of those have a labeller's captions."""
    tokenizer: str = "ptb"
    """What validation scores are computed on, as their signature names it."""
    tokenizer_version: int = 1
    base_model: str | None = None
    """A hash of the pretrained captioner that the stored adapters belong to, if there is one."""
    precision: dict[str, str] = {}
    """The number type of the encoder, of decoding and of each stage, when it last trained."""
    words: str | None = None
    """A hash of the vocabulary's words, in order. Older runs have none."""
    settings: dict[str, Any] = {}
    """The settings without which the weights write nonsense, by dotted key."""


class ImageScores(BaseModel):
    """The CIDEr of each validation image after an epoch, which paired comparisons need."""

    images: str
    """A hash of those images' names and references, in order."""
    CIDEr: list[float]


class ParentScores(BaseModel):
    """CIDEr on the same photos, before by another model and after by this run."""

    parent: str
    images: int
    before: float
    after: float
    interval: tuple[float, float] | None = None
    """The gain's 95% interval, by a paired bootstrap."""
    stage: str
    epoch: int | None


class HeldOutScores(BaseModel):
    """What `evaluate` last measured for one stage on the test split of the run's own dataset."""

    epoch: int | None
    images: int
    scores: dict[str, float]
    signature: str


class StoredVocabulary(BaseModel):
    words: list[str]
    spellings: dict[str, str] = {}
    capitalized: bool = False
    ending: str = ""


class SplitChoices(BaseModel):
    """How a dataset's splits differ from those that its annotations name, by `Example.key`."""

    held_out: list[str] = []
    """The training photos that became the validation split."""
    left_out: dict[str, str] = {}
    """The photos that would have flattered a score, each with the reason."""


class ValidationPhoto(TypedDict):
    """A validation photo's id, its path and its reference captions."""

    image_id: int | str
    photo: str
    references: list[str]


class EpochCaptions(BaseModel):
    """What an epoch wrote for every validation photo, in the order of the photos."""

    captions: list[str]
    confidence: list[float]
    """It is empty if it is no better than chance."""


class RewardedCaption(TypedDict):
    caption: str
    reward: float
    state_losses: NotRequired[list[float]]
    """An HSG student's distance from its teacher, after each word."""


class Preview(ValidationPhoto):
    """One of the few photos for which an epoch also stores a sample, and rewards."""

    greedy: RewardedCaption
    sample: RewardedCaption
