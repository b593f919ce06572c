"""The captions that a run stores of its validation photos, for people to read."""

from typing import NamedTuple, NotRequired

from pydantic import BaseModel
from typing_extensions import TypedDict  # pydantic refuses typing's before Python 3.12


class StageEpoch(NamedTuple):
    stage: str
    epoch: int


class ValidationPhoto(TypedDict):
    """A validation photo's id, its path and its reference captions."""

    image_id: int | str
    photo: str
    references: list[str]


class EpochCaptions(BaseModel):
    """What an epoch wrote for every validation photo, in the order of the photos."""

    captions: list[str]
    confidence: list[float]


class RewardedCaption(TypedDict):
    caption: str
    reward: float
    state_losses: NotRequired[list[float]]
    """An HSG student's distance from its teacher, after each word."""


class Preview(ValidationPhoto):
    """One of the few photos for which an epoch also stores a sample, and rewards."""

    greedy: RewardedCaption
    sample: RewardedCaption
