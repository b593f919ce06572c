"""Photos that have no captions: finding them, choosing those to label, and adding the labels."""

import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tfscst.data.examples import Dataset, Example, in_split, too_many_lost
from tfscst.data.folders import Folder
from tfscst.data.locating import dataset_root
from tfscst.data.names import is_photo_name
from tfscst.data.photo_listing import list_photos
from tfscst.support.cache_folder import file_digests
from tfscst.support.errors import InputError
from tfscst.support.files import absolute, read_text
from tfscst.support.terminal import log

LABELS_FORMAT = 1


def uncaptioned_beside(dataset: Dataset) -> list[Path]:
    """Returns the photos without captions in and just below the folders of the dataset's own."""
    captioned = [example.photo for example in dataset.captioned]
    real_folders = {folder: os.path.realpath(folder) for folder in {at.parent for at in captioned}}
    known = {(real_folders[photo.parent], photo.name) for photo in captioned}
    photos = []
    for folder in Folder(dataset.images or dataset_root(dataset.source)).walk():
        real_folder = os.path.realpath(folder.path)
        names = filter(is_photo_name, folder.files)
        photos += [folder.path / name for name in names if (real_folder, name) not in known]
    return photos


def photos_to_label(folders: Sequence[str], dataset: Dataset, cache_root: Path) -> list[Path]:
    """Returns each distinct photo of the folders that has no caption, and says what is left out.

    Near copies of captioned photos are left out, and so is whatever seems to show the scene of a
    validation or test photo.
    """
    from tfscst.data import likeness  # NumPy and Pillow are slow to import

    listed = sorted(map(absolute, list_photos(folders)))
    scored = [example.photo for example in in_split(dataset.captioned, "val", "test")]
    captioned = [example.photo for example in dataset.captioned]
    digests = file_digests([*captioned, *listed], cache_root)
    known = set(map(digests.get, captioned))
    distinct = {digests[photo]: photo for photo in reversed(listed) if photo in digests}
    photos = sorted(photo for digest, photo in distinct.items() if digest not in known)

    sketches = likeness.sketch_photos([*photos, *scored], cache_root)
    own = sketches[: len(photos)]
    copies = [
        *likeness.copies(own, likeness.sketch_photos(captioned, cache_root)),
        *likeness.copies(own, sketches[len(photos) :], likeness.BURST_SHARE),
    ]
    pairs = likeness.related([*photos, *scored], sketches, first_sought=len(photos))
    alike = {index for index, _ in copies}
    alike |= {min(pair) for pair in pairs if min(pair) < len(photos) <= max(pair)}
    chosen = [photo for index, photo in enumerate(photos) if index not in alike]
    if not chosen:
        raise InputError(
            f"--unlabelled: each of the {len(listed):,} photos has a caption, or is a near copy of "
            "one that has. Give a folder of other photos."
        )
    log.info(
        f"Photos to label: {len(chosen):,} of {len(listed):,}. Captioned or repeated: "
        f"{len(listed) - len(photos):,}. Too like a captioned photo: {len(alike):,}."
    )
    return chosen


def label_record(photo: Path, captions: Sequence[str], labeller: str) -> dict[str, Any]:
    """Returns one photo's line in a run's file of labels."""
    return {"image": photo, "captions": captions, "by_model": labeller, "format": LABELS_FORMAT}


def add_labels(dataset: Dataset, path: Path) -> None:
    """Adds the photos of a run's file of labels to the training split."""
    try:
        records = [json.loads(line) for line in read_text(path).splitlines()]
        if any(record["format"] > LABELS_FORMAT for record in records):
            raise InputError(f"{path} was written by a newer tfscst. Upgrade tfscst.")
        labels = {Path(record["image"]): list(record["captions"]) for record in records}
    except (ValueError, KeyError, TypeError):
        raise InputError(f"{path} is damaged. Restore it from a copy.") from None
    lost = [photo for photo in labels if not photo.is_file()]
    if lost and too_many_lost(lost, len(labels)):
        raise InputError(
            f"{len(lost):,} of the {len(labels):,} photos that the labeller captioned have gone, "
            f"such as {lost[0]}. Put them back, or start a new run."
        )
    dataset.examples += [
        Example(str(photo), photo, path.name, "train", captions, is_model_labelled=True)
        for photo, captions in labels.items()
    ]
