"""How the files of older runs and packed models differ from today's."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import numpy as np
import regex
import safetensors

from tfscst.runs.contents import FORMAT_VERSION, RunMetadata
from tfscst.runs.state import StageResult
from tfscst.support import files
from tfscst.support.errors import InputError
from tfscst.text import treebank

_START_OF_TAG = regex.compile(f"(?={treebank.TAG})<", regex.IGNORECASE)
_SINGLE_PHOTOS_NOTE = (
    "  For that mark, the model holds one feature vector each of some training photos.\n"
)


def is_older(metadata: RunMetadata) -> bool:
    return metadata.format < FORMAT_VERSION


def last_stage_if_older(
    results: Mapping[str, StageResult], metadata: RunMetadata | None
) -> str | None:
    """Returns the last stage that can caption, if the run is from before the best was chosen."""
    if metadata is None or metadata.format >= 3:
        return None
    return [name for name, result in results.items() if result.can_caption][-1]


def as_of_version(caption: str, version: int) -> str:
    """Returns text that `tokenize` splits as that version of the tokenizer split `caption`."""
    if version > 1:
        return caption
    # Version 1 knew no tags, so it made three tokens of `<unk>`.
    spaced, num_tags = _START_OF_TAG.subn("< ", treebank.in_plain_forms(caption))
    return spaced if num_tags else caption


def seem_intact_without_hash(arrays: Mapping[str, np.ndarray]) -> bool:
    """Checks the arrays of format 1, of which all that is known is that they hold no NaN."""
    return all(np.isfinite(array).all() for array in arrays.values())


def differs_from_checkpoint(weights: Path, stage: str, state_file: Path) -> bool:
    """Returns whether a stage's weights are of format 1, and a checkpoint shows them damaged.

    Such weights have no hash of their own, but are a copy of a file whose hash a checkpoint lists.
    """
    with safetensors.safe_open(weights, "numpy") as file:
        if file.metadata() != {"format": "1"}:
            return False
    with suppress(InputError, IndexError, KeyError, TypeError, AttributeError):
        state = files.read_json(state_file)
        if list(state["stages"])[-1] == stage:
            return files.file_digest(weights) not in state["digests"].values()
    return False


def centres_and_neighbours(summary: Mapping[str, np.ndarray]) -> tuple[np.ndarray, int]:
    """Returns a stored summary's vectors, and how many of the nearest give a photo's distance."""
    if "directions" in summary:  # format 2 stored single photos
        return summary["directions"], 3
    return summary["centres"], 1


def updated_card(card: str) -> str:
    """Drops what a pack of format 1 says of single photos, which no new pack or export holds."""
    return card.replace(_SINGLE_PHOTOS_NOTE, "")


def distance_shifts(
    photos: np.ndarray, centres: np.ndarray, neighbours: int, familiar_share: float
) -> tuple[float, float]:
    """Returns how much distances grow when a summary's single photos give way to their centres.

    The first number is for the average photo. The second is for the threshold, which keeps its
    margin beyond the farthest of the familiar training photos.
    """
    photos = photos.astype("f4")
    ranked = np.sort(1 - photos @ photos.T)
    nearest_other = min(1, len(photos) - 1)
    before = ranked[:, nearest_other : 1 + neighbours].mean(axis=1)
    after = 1 - (photos @ centres.astype("f4").T).max(axis=1)
    shift = float(after.mean() - before.mean())
    farthest = np.quantile([before, after], familiar_share, axis=1, method="higher")
    return shift, max(shift, farthest[1] - farthest[0])
