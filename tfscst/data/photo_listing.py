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
    """Expands files and folders into a mapping from each photo's path to a unique name.

    With `as_features`, folders are searched for `.npy` and `.npz` files instead of photos.
    """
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
    # A shell's `*` also matches system files such as Thumbs.db.
    names = {photo: name for photo, name in names.items() if not is_clutter(photo.name)} or names
    if len(set(names.values())) < len(names):
        return {photo: str(photo) for photo in names}
    return names


def result_ids(names: Sequence[str]) -> Sequence[ImageId]:
    """Returns the photos' ids: COCO's numbers if all the names have them, or else the names.

    The official COCO scorer needs the numbers.
    """
    matches = (_COCO_NAME.fullmatch(Path(name).name) for name in names)
    numbers = [int(match[1]) for match in matches if match]
    return numbers if len(set(numbers)) == len(names) else names


def _photos_under(folder: Path, as_features: bool) -> list[Path]:
    subfolders = Folder(folder).walk(None)
    listed = sorted(subfolder.path / name for subfolder in subfolders for name in subfolder.files)
    is_wanted = FEATURES_SUFFIX.search if as_features else is_photo_name
    if not (photos := [path for path in listed if is_wanted(path.name)]):
        wanted = ".npy or .npz files, which this run reads" if as_features else "photos"
        raise InputError(f"{folder}: the folder holds no {wanted}.")
    if others := sorted(set(listed) - set(photos)):
        log.info(f"Left out, because their names are not photos': {some(others)}.")
    return photos
