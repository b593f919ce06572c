"""Lists and names the photos that are to be captioned, and tells which files can be opened."""

import re
import stat
from collections.abc import Iterable, Sequence
from pathlib import Path

from tfscst.data.examples import ImageId
from tfscst.data.folders import Folder
from tfscst.data.names import FEATURES_SUFFIX, is_clutter, is_photo_name
from tfscst.support.errors import InputError, short_list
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
            for photo in _photos_under(path, as_features):
                names[photo] = photo.relative_to(path).as_posix()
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


def why_unopenable(path: Path, may_be_empty: bool = True) -> str | None:
    """Returns why a path is no file to read, as a clause that begins with "it", or else None."""
    try:
        status = path.stat()
    except OSError as error:
        return f"it cannot be read ({error.strerror})"
    if not stat.S_ISREG(status.st_mode):  # opening a named pipe would wait for ever
        return "it is not a regular file"
    return None if status.st_size or may_be_empty else "it is empty"


def _photos_under(folder: Path, as_features: bool) -> list[Path]:
    subfolders = Folder(folder).walk(None)
    listed = sorted(subfolder.path / name for subfolder in subfolders for name in subfolder.files)
    is_wanted = FEATURES_SUFFIX.search if as_features else is_photo_name
    photos = [path for path in listed if is_wanted(path.name)]
    if not photos:
        wanted = ".npy or .npz files, which this run reads" if as_features else "photos"
        raise InputError(f"{folder}: the folder holds no {wanted}.")
    others = sorted(set(listed) - set(photos))
    if others:
        log.info(f"Left out, because their names are not photos': {short_list(others)}.")
    return photos
