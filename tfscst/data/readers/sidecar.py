"""Sidecar files: `photo.txt` beside `photo.jpg`, with a caption on each line."""

import re

from tfscst.data.examples import Example
from tfscst.data.folders import Folder
from tfscst.data.names import bare_name, is_photo_name
from tfscst.data.readers.base import AnnotationFile, Fit, Reader
from tfscst.data.split_lists import split_of_list

_NOT_A_SIDECAR = re.compile(r"read_?me|licen[cs]e|captions|annotations|.*\.token", re.IGNORECASE)


def has_photo_beside(folder: Folder, name: str) -> bool:
    """Returns whether `folder` holds a photo with the same stem as the file `name`."""
    return any(map(is_photo_name, folder.photos_named(name.rpartition(".")[0])))


def sidecars_in(folder: Folder) -> list[str]:
    """Returns the names of the folder's `.txt` files that may be sidecars.

    A name such as `README.txt` or `val.txt` is left out, unless a photo has the same stem.
    """
    return [
        name
        for name in folder.files_ending(".txt")
        if not (_NOT_A_SIDECAR.fullmatch(name[:-4]) or split_of_list(name))
        or has_photo_beside(folder, name)
    ]


class SidecarReader(Reader):
    """Reads a tree of sidecar files. The path of the `AnnotationFile` is the tree's top folder."""

    layout = "Sidecar files"

    def fit(self, file: AnnotationFile) -> Fit:
        return Fit.PERHAPS if file.path.is_dir() else Fit.NO

    def read(self, file: AnnotationFile) -> list[Example]:
        folders = Folder(file.path).walk(None)
        examples = [
            self._example(file, folder, name) for folder in folders for name in sidecars_in(folder)
        ]
        captioned = {example.photo for example in examples}
        # A sidecar with no photo beside it may belong to a photo in another folder.
        elsewhere = {bare_name(photo.name) for photo in captioned if not is_photo_name(photo.name)}
        for folder in folders:
            for name in filter(is_photo_name, folder.files):
                photo = (folder.path / name).relative_to(file.path)
                if photo not in captioned and bare_name(name) not in elsewhere:
                    file.skip(photo.as_posix(), "the photo has no .txt file")
        return examples

    def _example(self, file: AnnotationFile, folder: Folder, name: str) -> Example:
        sidecar = (folder.path / name).relative_to(file.path)
        matches = folder.photos_named(sidecar.stem)
        photo = sidecar.parent / (matches[0] if len(matches) == 1 else sidecar.stem)
        example = Example(photo.as_posix(), photo, sidecar.as_posix())
        path = folder.path / name
        for number, line in enumerate(file.read(path).split("\n"), start=1):
            if line.strip():
                file.add_caption(example, line, f"{example.where}, line {number}")
        return example
