"""Sidecar files: `photo.txt` or `photo.caption` beside `photo.jpg`, with a caption on each line."""

import re
from functools import partial
from pathlib import Path

from tfscst.data.examples import Skipped
from tfscst.data.folders import Folder
from tfscst.data.names import bare_name, is_photo_name
from tfscst.data.readers.base import AnnotationFile, Contents, Entries, Fit, Record
from tfscst.data.readers.split_lists import lists_in
from tfscst.runs.older_formats.reading import ReadingRules

_NOT_A_SIDECAR = re.compile(r"read_?me|licen[cs]e|captions|annotations|.*\.token", re.IGNORECASE)
_STRAY = re.compile(r"requirements.*|(change)?log|notes?|todo|classes", re.IGNORECASE)
_BLANK_LINE = re.compile(r"\n\s*\n")
_NEXT_SENTENCE = re.compile(r"[a-z]{3}[.!?] +[A-Z]|[。！？][^\s]")
_WRAPPED_LINE = re.compile(r"[\w,] *\n[a-z]")


def has_photo_beside(folder: Folder, name: str) -> bool:
    """Returns whether `folder` holds a photo with the same stem as the file `name`."""
    return any(map(is_photo_name, folder.photos_named(name.rpartition(".")[0])))


def sidecars_in(folder: Folder, rules: ReadingRules) -> list[str]:
    """Returns the names of the folder's `.txt` and `.caption` files that may be sidecars.

    A name such as `README.txt` or `val.txt` is left out, unless a photo has the same stem.
    """
    lists = lists_in(folder, rules)
    sidecars = []
    for name in folder.files_ending(".txt", ".caption"):
        stem = name.rpartition(".")[0]
        is_stray = rules.skips_other_files and _STRAY.fullmatch(stem)
        is_other_file = is_stray or _NOT_A_SIDECAR.fullmatch(stem) or name in lists
        if not is_other_file or has_photo_beside(folder, name):
            sidecars.append(name)
    return sidecars


def open_sidecars(file: AnnotationFile) -> Contents:
    """Opens a tree of sidecar files. The path of `file` is the tree's top folder."""
    return Contents("Sidecar files", Fit.SURE, partial(_read, file))


def _read(file: AnnotationFile) -> Entries:
    folders = Folder(file.path, lists_runs=not file.rules.skips_other_files).walk(None)
    photos: dict[Path, Path] = {}
    for folder in folders:
        names = sidecars_in(folder, file.rules)
        with_txt = {name[:-4] for name in names if name.lower().endswith(".txt")}
        for name in names:
            sidecar = (folder.path / name).relative_to(file.path)
            matches = folder.photos_named(sidecar.stem)
            if sidecar.suffix.lower() == ".caption" and sidecar.stem in with_txt:
                yield Skipped(sidecar.as_posix(), "the photo's .txt file is read instead")
            else:
                photo_name = matches[0] if len(matches) == 1 else sidecar.stem
                photos[sidecar] = sidecar.parent / photo_name
    texts = file.read_texts([file.path / sidecar for sidecar in photos])
    several_lines = [text.strip() for text in texts if "\n" in text.strip()]
    num_prose = sum(map(_is_prose, several_lines))
    if file.rules.cleans_cells and num_prose and 2 * num_prose >= len(several_lines):
        file.note("The sidecar files hold paragraphs, so each file is read as one caption.")
        texts = [" ".join(text.split()) for text in texts]
    for (sidecar, photo), text in zip(photos.items(), texts, strict=True):
        where = sidecar.as_posix()
        image_id = photo.as_posix()
        yield Record(where, photo, id=image_id)
        for number, line in enumerate(text.split("\n"), start=1):
            if line.strip():
                yield Record(f"{where}, line {number}", photo, (line,), id=image_id)
    captioned = set(photos.values())
    # A sidecar with no photo beside it may belong to a photo in another folder.
    elsewhere = {bare_name(photo.name) for photo in captioned if not is_photo_name(photo.name)}
    for folder in folders:
        for name in filter(is_photo_name, folder.files):
            photo = (folder.path / name).relative_to(file.path)
            if photo not in captioned and bare_name(name) not in elsewhere:
                yield Skipped(photo.as_posix(), "the photo has no .txt file")


def _is_prose(text: str) -> bool:
    """Returns whether a text is paragraphs or wrapped lines, rather than a caption on each line."""
    if _BLANK_LINE.search(text) and _NEXT_SENTENCE.search(text):
        return True
    is_whole = text[0].isupper() and text[-1] in ".!?"
    return is_whole and 2 * len(_WRAPPED_LINE.findall(text)) > text.count("\n")
