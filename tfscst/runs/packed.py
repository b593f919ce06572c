"""A packed model: one stage of a run, in a folder that works anywhere. docs/sharing.md has more."""

from contextlib import suppress
from pathlib import Path

from pydantic import BaseModel

from tfscst.runs.contents import check_format, read_as
from tfscst.support import hub
from tfscst.support.errors import InputError

FORMAT_VERSION = 2
MANIFEST = "packed.json"


class Manifest(BaseModel):
    format: int = FORMAT_VERSION
    files: list[str]
    """The folder's other files, by which a partial download is noticed."""
    fine_tuned: bool = False
    """Whether its run had an `init_from` or a labeller."""


def read_manifest(folder: Path) -> Manifest:
    """Returns a packed model's manifest, unless a newer tfscst wrote it."""
    check_format(folder / MANIFEST, FORMAT_VERSION, f"{folder} is a packed model of format")
    return read_as(folder / MANIFEST, Manifest)


def check_whole(folder: Path) -> None:
    """Raises `InputError` unless the packed model has every file that it lists."""
    for name in read_manifest(folder).files:
        if not (folder / name).is_file():
            raise InputError(f"The packed model {folder} lacks {name}. Copy it anew.")


def hub_folder(name: str) -> Path | None:
    """Returns the whole folder of `hf://OWNER/NAME`, or None if that is not a packed model.

    A model that is in the Hugging Face cache needs no network.
    """
    folder = hub.cached_folder(name, MANIFEST)
    if not folder and hub.cached_folder(name):
        return None
    folder = folder or hub.download(name, [MANIFEST, hub.CONFIG_FILE])
    if not (folder / MANIFEST).is_file():
        return None
    with suppress(InputError):
        check_whole(folder)
        return folder
    return hub.download(name, [MANIFEST, hub.CARD_FILE, *read_manifest(folder).files])
