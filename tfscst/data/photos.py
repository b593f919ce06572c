"""Lists the photos that are to be captioned, and names them."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from tfscst.data.examples import ImageId
from tfscst.data.folders import Folder
from tfscst.data.names import FEATURES_SUFFIX, is_clutter, is_photo_name
from tfscst.support.errors import InputError, some
from tfscst.support.files import user_path
from tfscst.support.terminal import log

_COCO_NAME = re.compile(r"(?:COCO_[a-z]+\d{4}_)?(\d{12})\.\w+")


def list_photos(paths: Iterable[str | Path], as_features: bool = False) -> dict[Path, str]:
    """Expands files and folders into each photo's path and a name that no other photo has."""
    names: dict[Path, str] = {}
    for path in map(user_path, paths):
        if path.is_dir():
            names |= {
                photo: photo.relative_to(path).as_posix()
                for photo in _photos_under(path, as_features)
            }
        elif path.exists():
            names[path] = path.name
        else:
            raise InputError(f"{path}: no such photo or folder. Check the path.")
    # A shell's `*` brings Thumbs.db along.
    names = {photo: it for photo, it in names.items() if not is_clutter(photo.name)} or names
    if len(set(names.values())) < len(names):
        return {photo: str(photo) for photo in names}
    return names


def result_ids(names: Sequence[str]) -> Sequence[ImageId]:
    """If the files have COCO's names, returns their numbers: the official scorer needs those."""
    numbers = [int(found[1]) for it in names if (found := _COCO_NAME.fullmatch(Path(it).name))]
    return numbers if len(set(numbers)) == len(names) else names


def _photos_under(folder: Path, as_features: bool) -> list[Path]:
    listed = sorted(it.path / name for it in Folder(folder).walk(None) for name in it.files)
    is_wanted = FEATURES_SUFFIX.search if as_features else is_photo_name
    if not (photos := [path for path in listed if is_wanted(path.name)]):
        wanted = ".npy or .npz files, which this run reads" if as_features else "photos"
        raise InputError(f"{folder}: the folder holds no {wanted}.")
    if others := sorted(set(listed) - set(photos)):
        log.info(f"Left out, because their names are not photos': {some(others)}.")
    return photos
