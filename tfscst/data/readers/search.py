"""Finds a dataset's annotation files in its folder, and chooses among them.

The files' names and formats suggest a choice. If other files find photos too, all are compared by
the photos and captions that they give.
"""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from tfscst.config.settings import DataSettings
from tfscst.data import names
from tfscst.data.examples import Example
from tfscst.data.folders import Folder, is_corrected, is_own_output
from tfscst.data.locating import ANNOTATION_FOLDER, PhotoFinder, is_feature_table
from tfscst.data.readers.base import NEEDED_SPLITS, AnnotationFile, Fit
from tfscst.data.readers.cells import is_sentence
from tfscst.data.readers.parts import ADVICE, BINARY_FORMATS, NO_CAPTIONS, Part, open_annotations
from tfscst.data.readers.sidecar import has_photo_beside, sidecars_in
from tfscst.data.readers.split_lists import lists_in
from tfscst.runs.older_formats.reading import FIRST_RULES, reading_rules
from tfscst.support.errors import InputError, short_list
from tfscst.support.terminal import log

_MOST_TEXT_FILES = 100  # a folder with more .txt files than this is taken to hold sidecars
_MOST_RIVALS_TRIED = 10
_SUFFIXES = (".json", ".jsonl", ".ndjson", ".txt", ".token", ".csv", ".tsv", *BINARY_FORMATS)
# COCO's and Flickr8k's downloads hold these beside the captions. Some are huge.
_NOT_CAPTIONS = re.compile(r"^(instances|person_keypoints|stuff|panoptic|image_info)_|\.lemma\.")
_STRAY = re.compile(
    r"(?i)readme|licen[cs]e|(.*[-_.])?(log|config|args|state|metrics|history|infos?)"
)
_SIGN_OF_CAPTIONS = re.compile(rb"(?i)caption|annotation|\.(jpe?g|png|webp|tiff?|heic)")
_NAMED_FOR_CAPTIONS = re.compile(r"(?i)caption|description")
_COUNTED_SHARD = re.compile(r"(?i)(?:(?:part|shard|chunk)[-_.]?|(?<!\d)0)(\d+)$")
_EMBEDDED = re.compile(r"photos/[0-9a-f]{32}/")  # as `store_photo` names what it does not write


def detect_layout(path: Path, settings: DataSettings, cache_root: Path | None) -> list[Part]:
    """Returns the annotations at `path`, which is a file or a folder.

    There are several parts if each split has its own file, or each folder its own `metadata` file.
    Photos inside the files will be written under `cache_root`, unless that is None.
    """
    if os.path.isdir(path):  # noqa: PTH112  # `Path.is_dir` raises on an impossible name
        return _FolderSearch(path, settings, cache_root).parts()
    return [open_annotations(AnnotationFile(path, settings, cache_root))]


class _FolderSearch:
    """Opens the files of a folder that may hold captions, the likeliest places first."""

    def __init__(self, path: Path, settings: DataSettings, cache_root: Path | None) -> None:
        self._root = Folder(path)
        self._settings = settings
        self._cache_root = cache_root
        self._rules = reading_rules(settings)
        self._opened: list[Part] = []
        self._unreadable: dict[Path, InputError] = {}
        self._outputs: list[Path] = []
        """tfscst's own outputs that nobody has corrected. They are opened only as a last resort."""

    def parts(self) -> list[Part]:
        """Returns the annotations, or raises `InputError` if they are unclear or not whole."""
        root = self._root.path
        found = self._with_outputs(self._find())
        for path, error in self._unreadable.items():
            if self._rules.is_strict and _may_hold_captions(path):
                raise InputError(f"{error} If it holds no captions, move it away.")
        if not found:
            errors = list(self._unreadable.values())
            raise errors[0] if errors else InputError(f"{root}: {NO_CAPTIONS}. {ADVICE}")
        for error in self._unreadable.values():
            log.warning(f"Left out {error}")
        best_fitting = _best_fitting(found)
        chosen = best_fitting if _is_one_dataset(best_fitting) else []
        if self._rules.weighs_contents:
            chosen = _choose_by_photos(root, chosen, self._rivals_of(chosen))
        if not chosen:
            listed = short_list((part.file.name for part in best_fitting), shown=5)
            raise InputError(
                f"{root} holds several caption files ({listed}). Give the path of one, or of a "
                "folder that has one for each split."
            )
        for problem in self._gaps(chosen):
            if self._rules.is_strict:
                raise InputError(problem)
            log.warning(problem)
        return chosen

    def _find(self) -> list[Part]:
        """Looks for annotations in the usual places, then as sidecars, and then deeper."""
        usual_folders = self._usual_folders()
        parts = self._open_folders(usual_folders)
        if any(part.fit == Fit.SURE for part in parts):
            return parts
        has_problems = bool(self._unreadable)
        other_folders = [folder for folder in self._root.walk() if folder not in usual_folders]
        if self._sidecars.fit == Fit.SURE:
            if self._rules.weighs_contents and len(self._text_files) <= _MOST_TEXT_FILES:
                self._open_folders(other_folders)  # a few notes must not hide a table
            return [self._sidecars]
        deeper = self._open_folders(other_folders)
        parts += [part for part in deeper if part.fit == Fit.SURE]
        if any(part.fit > Fit.WEAK for part in parts):
            return parts
        parts = _fitting(parts) or _fitting(deeper)
        return [self._sidecars] if self._has_many_text_files(parts) and not has_problems else parts

    def _usual_folders(self) -> list[Folder]:
        """Returns the root, and its subfolders that are named for annotations or for splits."""
        children = self._root.children
        splits = [names.split_of_folder(folder.path.name, self._rules) for folder in children]
        # Beside folders of splits, another with a `metadata` file must not go unnoticed.
        takes_metadata = any(splits) and self._rules.finds_more_splits
        usual = [self._root]
        for folder, split in zip(children, splits, strict=True):
            has_metadata = takes_metadata and folder.files_ending("metadata.jsonl", "metadata.csv")
            if split or has_metadata or ANNOTATION_FOLDER.fullmatch(folder.path.name):
                usual.append(folder)
        return usual

    def _open_folders(self, folders: Iterable[Folder]) -> list[Part]:
        paths = []
        for folder in folders:
            for path in self._candidates_in(folder):
                if self._rules.skips_other_files and is_own_output(path) and not is_corrected(path):
                    self._outputs.append(path)
                else:
                    paths.append(path)
        return self._open(paths)

    def _candidates_in(self, folder: Folder) -> Iterator[Path]:
        """Yields the files that may hold annotations, judging mostly by their names."""
        text_files = sidecars_in(folder, self._rules)
        sidecars = set(text_files) if len(text_files) > _MOST_TEXT_FILES else set()
        for name in folder.files_ending(*_SUFFIXES):
            if name in sidecars or _NOT_CAPTIONS.search(name) or has_photo_beside(folder, name):
                continue
            path = folder.path / name
            if path.is_file() and not is_feature_table(path):
                # A file such as `val_log.csv` must not be taken for a split's captions.
                is_stray = self._rules.skips_other_files and _STRAY.fullmatch(path.stem)
                if not is_stray or _may_hold_captions(path):
                    yield path

    def _open(self, paths: Iterable[Path]) -> list[Part]:
        """Opens files, joining shards, and notes those that cannot be read."""
        shards = defaultdict[object, list[AnnotationFile]](list)
        for path in paths:
            stem, count = names.shard_of(path)
            # Numbered text files are as likely to be sidecars.
            is_named = count or path.suffix != ".txt" or names.split_in_name(path, self._rules)
            is_shard = stem != path.stem and is_named
            key = (path.parent, stem, count, path.suffix) if is_shard else path
            file = AnnotationFile(path, self._settings, self._cache_root)
            file.name = path.relative_to(self._root.path).as_posix()
            shards[key].append(file)
        parts = []
        for files in shards.values():
            path = files[0].path
            stem, count = names.shard_of(path)
            # A whole dataset may well lie in a folder with a loose name such as `train_data`.
            folder_rules = FIRST_RULES if path.parent == self._root.path else self._rules
            split = names.split_in_name(path, self._rules)
            split = split or names.split_of_folder(path.parent.name, folder_rules)
            if count and not split:  # the Hub names shards for their split, whatever it is called
                split = names.split_name(stem, self._rules) or None
            try:
                parts.append(Part(files, split))
            except InputError as error:
                if split or count or stem.lower() == "metadata":
                    raise  # a stray file is harmless, but these may be one split's captions
                self._unreadable[path] = error
        self._opened += parts
        return parts

    @cached_property
    def _text_files(self) -> list[tuple[Folder, str]]:
        folders = self._root.walk()
        return [(folder, name) for folder in folders for name in sidecars_in(folder, self._rules)]

    @cached_property
    def _sidecars(self) -> Part:
        """The folder's text files as sidecars, which they surely are if photos lie beside them."""
        part = Part([AnnotationFile(self._root.path, self._settings)], split=None)
        if not any(has_photo_beside(folder, name) for folder, name in self._text_files):
            part.fit = Fit.WEAK
        return part

    def _has_many_text_files(self, tables: list[Part]) -> bool:
        """Sidecars' photos may be elsewhere, and a few sidecars may look like ids and captions."""
        return len(self._text_files) > 1 + 2 * len(tables)

    def _with_outputs(self, parts: list[Part]) -> list[Part]:
        """Adds tfscst's own outputs if there are no other captions, or none for training."""
        root = self._root.path
        if self._outputs and all(_Candidate(root, [part]).is_stray for part in parts):
            outputs = _fitting(self._open(self._outputs))
            if not parts or any(_Candidate(root, [part]).photos for part in outputs):
                return outputs
        elif not any(part.split == "train" for part in parts):
            # A model's captions may be the training split, beside people's in a file named alike.
            others = {_name_without_split(part.path) for part in parts if part.split}
            alike = (path for path in self._outputs if _name_without_split(path) in others)
            training = (path for path in alike if names.split_of_file(path) == "train")
            return parts + self._open(training)
        return parts

    def _rivals_of(self, chosen: list[Part]) -> list[list[Part]]:
        """Returns the sidecars and the other files, of which those named alike go together."""
        others = _fitting(self._opened)
        if any(part.fit == Fit.SURE and not part.is_parquet for part in others):
            others = [part for part in others if not part.is_parquet]
        if self._sidecars.fit == Fit.SURE or self._has_many_text_files(chosen):
            others.insert(0, self._sidecars)
        by_name = defaultdict(list)
        for part in others:
            if part not in chosen:
                by_name[_name_without_split(part.path)].append(part)
        return list(by_name.values())

    def _gaps(self, parts: list[Part]) -> Iterator[str]:
        """Yields a message for each shard, or split's file, that is missing or has no captions."""
        for part in parts:
            count = _expected_shards(part)
            if len(part.shards) < count:
                yield (
                    f"Of the {count} shards like {part.path}, only {len(part.shards)} are there. "
                    "Download the others, or rename these as `train-0-of-2` and `train-1-of-2` to "
                    "use just them."
                )
        for part in [*parts, *self._of_other_splits(parts)]:
            for path in (file.path for file in part.shards if part.shards[file].fit == Fit.NO):
                if part.split in NEEDED_SPLITS:
                    yield f"{path} has no captions in a known layout. Check the file."
                else:  # many datasets withhold their test captions
                    log.warning(f"{path} is left out: it has no captions in a known layout.")

    def _of_other_splits(self, parts: list[Part]) -> list[Part]:
        """Returns the files that are like `parts`, but named for a split that those lack."""
        first = parts[0]
        if not first.split:
            return []
        splits = {None, *(part.split for part in parts)}
        lists = lists_in(Folder(first.path.parent), self._rules) if len(parts) == 1 else {}
        return [
            part
            for part in self._opened
            if part.split not in splits
            and part.path.suffix == first.path.suffix
            and part.path.name not in lists
            and _may_hold_captions(part.path)
        ]


def _may_hold_captions(path: Path) -> bool:
    """Returns whether a file's name or start suggests more than a note or a program's file."""
    if path.stem.lower() in ("readme", "license", "licence"):
        return False
    if path.suffix.lower() not in BINARY_FORMATS:
        with suppress(OSError), path.open("rb") as file:
            start = file.read(2**16).replace(b"\0", b"").strip()
            return not start or bool(_SIGN_OF_CAPTIONS.search(os.fsencode(path.name) + start))
    return True


def _fitting(parts: list[Part]) -> list[Part]:
    return [part for part in parts if part.fit > Fit.NO]


def _best_fitting(parts: list[Part]) -> list[Part]:
    """Returns the parts that fit best, and those of the splits that they lack."""
    best = max(part.fit for part in parts)
    chosen = [part for part in parts if part.fit == best]
    # Beside a table, Parquet is usually a copy.
    chosen = [part for part in chosen if not part.is_parquet] or chosen
    splits = {part.split for part in chosen} - {None}
    for part in parts:
        # Another split's file must not be dropped silently just because it fits less well.
        least_fit = Fit.WEAK if part.path.suffix == chosen[0].path.suffix else Fit.PERHAPS
        if splits and part.split and part.split not in splits and part.fit >= least_fit:
            chosen.append(part)
    return chosen


def _is_one_dataset(parts: list[Part]) -> bool:
    """Returns whether there is one part, or one for each split or for each folder."""
    # `restval` and `train` are one split, but two names for it.
    stems = {part: names.shard_of(part.path)[0] for part in parts}
    splits = {stem if stem == "restval" else part.split for part, stem in stems.items()}
    folders = {part.path.parent for part in parts if part.path.stem.lower() == "metadata"}
    return len(parts) <= max(1, len(splits - {None}), len(folders))


def _name_without_split(path: Path) -> tuple[str, ...]:
    words = re.findall(r"[^\W\d_]+|\d+", names.shard_of(path)[0])
    return *(word for word in words if not names.standard_split(word)), path.suffix


def _expected_shards(part: Part) -> int:
    """Returns the number of shards that their names give, or else that their numbers span."""
    matches = (_COUNTED_SHARD.search(file.path.stem) for file in part.shards)
    numbers = [int(match[1]) for match in matches if match] or [0]
    return names.shard_of(part.path)[1] or max(numbers) - min(numbers) + 1


class _Candidate:
    """One way to read a folder: a file, a file for each split or folder, or its sidecar files."""

    def __init__(self, root: Path, parts: list[Part]) -> None:
        self.root = root
        self.parts = parts
        self.is_sure = any(part.fit == Fit.SURE for part in parts)
        self.is_sidecars = parts[0].path == root
        self.name = "sidecar files" if self.is_sidecars else parts[0].file.name
        self.seems_captions = self.is_sure or bool(_NAMED_FOR_CAPTIONS.search(self.name))

    @cached_property
    def examples(self) -> list[Example] | None:
        """Copies of the examples, with their photos looked up. None if the files are unclear."""
        if any(part.unfit_options(part.file) for part in self.parts):
            return []
        examples: list[Example] = []
        for part in self.parts:
            try:
                if part.is_parquet:  # its photos must not fill the cache unless it is chosen
                    files = [replace(file, cache_root=None) for file in part.shards]
                    part = Part(files, part.split)
                listed, _ = part.read(part.split)
                captioned = (each for each in listed if each.captions)
                copies = [replace(each, split=each.split or part.split) for each in captioned]
                named = [each for each in copies if not _EMBEDDED.match(each.photo.as_posix())]
                PhotoFinder(part.file.settings, part.path, self.root).locate(named, part.split)
            except InputError:
                return None
            if {each.photo for each in examples} & {each.photo for each in copies}:
                return None  # versions of one file, rather than parts of one dataset
            examples += copies
        return examples

    @cached_property
    def photos(self) -> dict[Path, Example]:
        """The photos that are found, and that have words rather than labels or boxes."""
        found = (example for example in self.examples or () if not example.lost)
        return {each.photo: each for each in found if any(map(self._is_caption, each.captions))}

    def _is_caption(self, text: str) -> bool:
        return any(map(str.isalpha, text)) and (self.is_sure or is_sentence(text))

    @property
    def is_declared(self) -> bool:
        """Whether the files say that they hold captions, by their layout or by their name."""
        # A row of keywords may look like a header by chance.
        captions = (text for example in self.photos.values() for text in example.captions)
        return self.seems_captions and (not self.photos or any(map(is_sentence, captions)))

    @property
    def is_stray(self) -> bool:
        """Whether nothing suggests captions of these photos, as in a log or a program's config."""
        return not (self.seems_captions or self.photos or self.examples is None)

    def quote(self, photo: Path) -> str:
        """Returns the candidate's name and what it says of a photo, for a message."""
        example = self.photos.get(photo)
        if example is None:
            return f"{self.name}: nothing"
        split = f" ({example.split})" if example.split else ""
        return f"{self.name}: {example.captions[0]!r:.80}{split}"


def _choose_by_photos(root: Path, suggested: list[Part], rivals: list[list[Part]]) -> list[Part]:
    """Returns the parts that find the most photos, or `suggested` if that shows nothing.

    Raises:
        InputError: If others are as likely, and give other captions.
    """
    candidates = [_Candidate(root, parts) for parts in rivals]
    candidates.sort(key=lambda each: not each.seems_captions)
    candidates = candidates[:_MOST_RIVALS_TRIED]
    if not any(each.photos for each in candidates):
        return suggested
    if suggested:
        candidates.insert(0, _Candidate(root, suggested))
    most = max(len(each.photos) for each in candidates)
    # A few text files beside the photos are notes.
    candidates = [
        each for each in candidates if not each.is_sidecars or 2 * len(each.photos) > most
    ]
    # A list of labels or licences may well cover more photos than the captions do.
    if any(each.photos and each.is_declared for each in candidates):
        candidates = [each for each in candidates if each.is_declared]
    if any(each.examples is None for each in candidates):
        return suggested  # whose error the user has to see
    candidates.sort(key=lambda each: not each.parts[0].split)  # of two copies, keep the split one
    best = max(candidates, key=lambda each: len(each.photos))
    candidates.remove(best)
    for rival in candidates:
        _refuse_if_as_likely(best, rival)
    passed_over = [each.name for each in candidates if each.photos or each.is_declared]
    if passed_over:
        note = f"The captions are taken from {best.name}, and not from {short_list(passed_over)}."
        best.parts[0].file.notes.insert(0, note)
    return best.parts


def _refuse_if_as_likely(best: _Candidate, rival: _Candidate) -> None:
    """Raises `InputError` unless the rival adds nothing, or is a small draft of the best."""
    is_draft = 2 * len(rival.photos) <= len(best.photos)
    for photo, theirs in rival.photos.items():
        ours = best.photos.get(photo)
        is_covered = ours and theirs.split in (None, ours.split)
        if not (ours and is_covered and (is_draft or set(theirs.captions) <= set(ours.captions))):
            raise InputError(
                f"{best.root} holds several caption files, which differ. For {theirs.name}, "
                f"{best.quote(photo)}; {rival.quote(photo)}. Give the path of one file (--data, or "
                "data.path), or move the other away."
            )
