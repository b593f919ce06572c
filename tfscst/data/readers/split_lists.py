"""Reads files that list a split's photos, such as `Flickr_8k.devImages.txt` or `val.txt`."""

import re
from collections import defaultdict
from collections.abc import Container, Sequence
from pathlib import Path

from tfscst.data.examples import Dataset, Example, Skipped
from tfscst.data.folders import Folder, is_own_output
from tfscst.data.names import bare_name, is_photo_name, photo_path, standard_split
from tfscst.data.readers.base import AnnotationFile
from tfscst.runs.older_formats.reading import ReadingRules
from tfscst.support.errors import InputError, short_list
from tfscst.support.terminal import log

_SUFFIXES = (".txt", ".lst", ".list")
_LIST_NAME = re.compile(r"(?:.*[._-])??(?P<split>[a-z]+?)(?:[._-]?images)?\.txt", re.IGNORECASE)
_SPLIT_WORD = re.compile(r"train(?:ing)?|val(?:id(?:ation)?)?|dev|test(?:ing)?", re.IGNORECASE)
_LISTS_FOLDER = re.compile(r".*(?:split|list|imageset)s?", re.IGNORECASE)

_OTHER_SUFFIXES = (".csv", ".tsv", ".json", ".jsonl", ".yaml", ".yml")
_SUGGESTS_SPLITS = re.compile(
    rf"(?i:split|holdout)|(?:(?<![A-Za-z])|(?=[A-Z]))(?i:{_SPLIT_WORD.pattern}|eval(?:uation)?)"
    r"(?i:sets?|list|images|imgs|ids|files)?(?![a-z])"
)
_VALUE = re.compile(r"""[^\s,;|:"'\[\]{}]+""")
_ID = re.compile(r"(?=\D*\d)[\w/-]+")
_BYTES_JUDGED = 2**20


def lists_in(folder: Folder, rules: ReadingRules) -> dict[str, str]:
    """Returns the split of each file in `folder` whose name makes it a list of that split.

    Names that end in a split, such as `Flickr_8k.devImages.txt`, are preferred. Otherwise names
    must differ from each other in just the split, as `coco5ktrain_ids.txt` and `coco5kval_ids.txt`
    do. That keeps `latest.txt` from being taken for a test split.
    """
    names = folder.files_ending(*_SUFFIXES)
    plain = {}
    for match in filter(None, map(_LIST_NAME.fullmatch, names)):
        split = standard_split(match["split"], rules)
        if split:
            plain[match[0]] = split
    if plain:
        return plain
    families = defaultdict[tuple[str, str], dict[str, str]](dict)
    for name in names:
        for word in _SPLIT_WORD.finditer(name):
            rest_of_name = (name[: word.start()], name[word.end() :])
            families[rest_of_name][name] = str(standard_split(word[0]))
    related = [family for family in families.values() if len(set(family.values())) > 1]
    return {name: split for family in related for name, split in family.items()}


def apply_split_lists(
    examples: Sequence[Example], folders: Sequence[Folder], file: AnnotationFile
) -> list[Skipped]:
    """Assigns splits from the first lists in `folders`, or in a folder like `splits` inside one.

    Returns the lines that match no example. `file` is the annotations, which record what is read.
    """
    for place in _places(folders):
        names = lists_in(place, file.rules)
        lists = {place.path / name: split for name, split in names.items()}
        skipped = _apply(examples, lists, file) if lists else []
        if skipped or any(example.split for example in examples):
            return skipped
    return []


def check_unused_lists(dataset: Dataset, folders: Sequence[Folder], rules: ReadingRules) -> None:
    """Raises `InputError` if a file that was not understood may hold some photos' splits."""
    unsplit = {bare_name(example.photo.name) for example in dataset.examples if not example.split}
    if not unsplit:
        return
    has_splits = any(example.split for example in dataset.examples)
    paths = []
    for place in _places(folders):
        for folder in place.walk(depth=0 if place in folders else 1):
            for name in folder.files_ending(*_SUFFIXES, *_OTHER_SUFFIXES):
                stem = name.rpartition(".")[0]
                if _SUGGESTS_SPLITS.search(name) and not folder.photos_named(stem):
                    paths.append(folder.path / name)
    unused = [
        path.relative_to(folders[-1].path)
        for path in dict.fromkeys(paths)
        if path not in dataset.files and _lists_photos(path, unsplit, has_splits)
    ]
    if unused:
        message = (
            f"{folders[-1].path}: these files seem to list splits, but are not understood: "
            f"{short_list(unused)}. So that no test photo is trained on, write train.txt, val.txt "
            "and test.txt with just a photo's name on each line, or move those files away."
        )
        if rules.is_strict:
            raise InputError(message)
        log.warning(message)


def _places(folders: Sequence[Folder]) -> list[Folder]:
    """Returns the folders, each followed by its subfolders with names such as `splits`."""
    places = []
    for folder in folders:
        places.append(folder)
        places += [each for each in folder.children if _LISTS_FOLDER.fullmatch(each.path.name)]
    return places


def _lists_photos(path: Path, unsplit: Container[str], has_splits: bool) -> bool:
    """Returns whether a file names photos that have no split, or seems to list ids or indices."""
    if not path.is_file() or is_own_output(path):
        return False
    with path.open("rb") as file:
        text = file.read(_BYTES_JUDGED).replace(b"\0", b"").decode(errors="replace")
    values = [value for value in _VALUE.findall(text) if not standard_split(value)]
    names = {value for value in values if bare_name(photo_path(value).name) in unsplit}
    # A plain number or word may be a photo's name by chance, unless most lines start with one.
    if any(not name.isdigit() and not name.isalpha() for name in names):
        return True
    firsts = [match[0] for match in map(_VALUE.search, text.splitlines()) if match]
    if firsts and 2 * sum(first in names for first in firsts) >= len(firsts):
        return True
    ids = [value for value in values if value in names or (_ID.fullmatch(value) and not has_splits)]
    return 3 * len(ids) > 2 * len(values)


def _apply(
    examples: Sequence[Example], lists: dict[Path, str], file: AnnotationFile
) -> list[Skipped]:
    by_name = defaultdict(list)
    for example in examples:
        by_name[bare_name(example.photo.name)].append(example)
    skipped = []
    for path, split in lists.items():
        lines = enumerate(map(str.strip, file.read_texts([path])[0].split("\n")), start=1)
        entries = [(number, line, _examples_named(line, by_name)) for number, line in lines if line]
        if not any(matches or is_photo_name(line) for _, line, matches in entries):
            if path != file.path:
                file.paths_read.discard(path)
            continue  # despite its name, the file does not list photos
        for number, line, matches in entries:
            if not matches:
                skipped.append(Skipped(f"{path.name}, line {number}", f"{line} has no captions"))
            for example in matches:
                if example.split not in (None, split):
                    raise InputError(
                        f"{path}, line {number}: {line} is in both the {example.split} and "
                        f"{split} splits. Keep each photo in one."
                    )
                example.split = split
    return skipped


def _examples_named(line: str, by_name: dict[str, list[Example]]) -> list[Example]:
    """Returns the examples that a line names. Its folders decide among photos of the same name."""
    has_folders = "/" in line or "\\" in line  # making a `Path` is slow
    matches = by_name.get(bare_name(photo_path(line).name if has_folders else line), [])
    if len(matches) < 2:
        return matches
    path = photo_path(line)
    depth = len(path.parts)
    same_path = [example for example in matches if example.photo.parts[-depth:] == path.parts]
    return same_path or matches
