"""Chooses among a folder's caption files and sidecars by the photos that each of them finds."""

import re
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

from tfscst.data.examples import Example
from tfscst.data.locating import locate_photos, photo_roots
from tfscst.data.parts import Opened, Part
from tfscst.data.readers.base import AnnotationFile, Fit
from tfscst.data.readers.cells import is_sentence
from tfscst.support.errors import InputError, some

_NAMED_FOR_CAPTIONS = re.compile(r"caption|description", re.IGNORECASE)
_EMBEDDED = re.compile(r"photos/[0-9a-f]{32}/")  # as `store_photo` names what it does not write
_MOST_TRIED = 10


class Reading:
    """One way to read a folder: a file, a file for each split or folder, or its sidecar files."""

    def __init__(self, root: Path, parts: list[Part]) -> None:
        self.root, self.parts = root, parts
        self.is_sure = any(part.fit == Fit.SURE for part in parts)
        self.is_sidecars = parts[0].path == root
        self.name = "sidecar files" if self.is_sidecars else parts[0].file.name
        self.seems_captions = self.is_sure or bool(_NAMED_FOR_CAPTIONS.search(self.name))

    @cached_property
    def photos(self) -> dict[Path, Example]:
        """The photos that are found, and that have words rather than labels or boxes."""
        return {
            example.photo: example
            for example in self._examples or ()
            if not example.lost and any(map(self._is_caption, example.captions))
        }

    @property
    def is_declared(self) -> bool:
        """Whether the files say that they hold captions, by their layout or by their name."""
        # A row of keywords may look like a header by chance.
        captions = (text for example in self.photos.values() for text in example.captions)
        return self.seems_captions and (not self.photos or any(map(is_sentence, captions)))

    @property
    def is_unclear(self) -> bool:
        """Whether the files cannot be read as they are, so that they may hold any captions."""
        return self._examples is None

    @property
    def is_stray(self) -> bool:
        """Whether nothing suggests captions of these photos, as in a log or a program's config."""
        return not (self.seems_captions or self.photos or self.is_unclear)

    def _is_caption(self, text: str) -> bool:
        return any(map(str.isalpha, text)) and (self.is_sure or is_sentence(text))

    @cached_property
    def _examples(self) -> list[Example] | None:
        """The examples with their photos looked up, or None if the files cannot be read."""
        if any(part.shards[0].unfit_options for part in self.parts):
            return []
        try:
            by_part = list(map(self._try, self.parts))
        except InputError:
            return None
        photos = [photo for examples in by_part for photo in {each.photo for each in examples}]
        if len(set(photos)) < len(photos):
            return None  # versions of one file, rather than parts of one dataset
        return [example for examples in by_part for example in examples]

    def _try(self, part: Part) -> list[Example]:
        """Reads a part's files anew, without writing the photos that they hold."""
        settings = part.file.settings
        shards = [Opened.of(AnnotationFile(file.path, settings)) for file, _ in part.shards]
        examples = [each for each in Part(shards, part.split).read(part.split)[0] if each.captions]
        for example in examples:
            example.split = example.split or part.split
        named = [each for each in examples if not _EMBEDDED.match(each.photo.as_posix())]
        roots = photo_roots(settings.images, part.path, self.root)
        locate_photos(named, roots, part.split, settings)
        return examples


def best_reading(usual: Reading | None, others: Sequence[Reading]) -> Reading | None:
    """Returns the reading that finds the most photos, or `usual` if that shows nothing.

    Args:
        usual: What the files' names and formats suggest, if they suggest just one reading.

    Raises:
        InputError: If another reading is as likely, and gives other captions.
    """
    others = sorted(others, key=lambda each: not each.seems_captions)[:_MOST_TRIED]
    if not any(reading.photos for reading in others):
        return usual
    readings = [usual, *others] if usual else others
    most = max(len(each.photos) for each in readings)
    # A few text files beside the photos are notes.
    readings = [each for each in readings if not each.is_sidecars or 2 * len(each.photos) > most]
    # A list of labels or licences may well cover more photos than the captions do.
    if any(each.photos and each.is_declared for each in readings):
        readings = [each for each in readings if each.is_declared]
    if any(each.is_unclear for each in readings):
        return usual  # whose error the user has to see
    readings.sort(key=lambda each: not each.parts[0].split)  # of two copies, keep the one in splits
    best = max(readings, key=lambda each: len(each.photos))
    readings.remove(best)
    for rival in readings:
        _refuse_if_as_likely(best, rival)
    passed_over = [each.name for each in readings if each.photos or each.is_declared]
    if passed_over:
        best.parts[0].file.note(
            f"The captions are taken from {best.name}, and not from {some(passed_over)}."
        )
    return best


def _refuse_if_as_likely(best: Reading, rival: Reading) -> None:
    """Raises `InputError` unless the rival adds nothing, or is a small draft of the best."""
    is_draft = 2 * len(rival.photos) <= len(best.photos)
    for photo, theirs in rival.photos.items():
        ours = best.photos.get(photo)
        is_covered = ours and theirs.split in (None, ours.split)
        if ours and is_covered and (is_draft or set(theirs.captions) <= set(ours.captions)):
            continue
        raise InputError(
            f"{best.root} holds several caption files, which differ. For {theirs.name}, "
            f"{best.name}: {_shown(ours)}; {rival.name}: {_shown(theirs)}. Give the path of one "
            "file (--data, or data.path), or move the other away."
        )


def _shown(example: Example | None) -> str:
    if example is None:
        return "nothing"
    return f"{example.captions[0]!r:.80}" + (f" ({example.split})" if example.split else "")
