"""Chooses among a folder's caption files and sidecars by the photos that each of them finds."""

import re
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

from tfscst.data.examples import Example, too_many_lost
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
        self.fit = max(part.fit for part in parts)
        self.is_sidecars = parts[0].path == root
        self.name = "sidecar files" if self.is_sidecars else parts[0].file.name
        self.is_named = bool(_NAMED_FOR_CAPTIONS.search(self.name))

    @property
    def claim(self) -> tuple[bool, bool, Fit]:
        """How clearly the files themselves say that they hold captions."""
        is_sure = self.fit == Fit.SURE
        if is_sure and self.photos:  # a row of keywords may look like a header by chance
            captions = (text for example in self.photos.values() for text in example.captions)
            is_sure = any(map(is_sentence, captions))
        return is_sure, is_sure or self.is_named, self.fit

    @cached_property
    def examples(self) -> list[Example] | None:
        """The examples with their photos looked up, or None if the files cannot be read."""
        examples: list[Example] = []
        if any(part.shards[0].unfit_options for part in self.parts):
            return []
        try:
            for part in self.parts:
                found = self._try(part)
                if {each.photo for each in found} & {each.photo for each in examples}:
                    return None  # versions of one file, rather than parts of one dataset
                examples += found
        except InputError:
            return None
        return examples

    @cached_property
    def photos(self) -> dict[Path, Example]:
        """The photos that are found, and that have words rather than labels or boxes."""
        return {
            example.photo: example
            for example in self.examples or ()
            if not example.lost and any(map(self._is_caption, example.captions))
        }

    def _is_caption(self, text: str) -> bool:
        return any(map(str.isalpha, text)) and (self.fit == Fit.SURE or is_sentence(text))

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
    others = sorted(others, key=lambda each: (each.is_named, each.fit), reverse=True)[:_MOST_TRIED]
    if not any(reading.photos for reading in others):
        return usual
    readings = sorted(filter(None, (usual, *others)), key=lambda each: each.claim, reverse=True)
    first, most = readings[0], max(len(reading.photos) for reading in readings)
    lost = [example for example in first.examples or () if example.lost]
    is_whole = first.photos and not too_many_lost(lost, len(first.examples or ()))
    if is_whole and not (first.is_sidecars and 2 * len(first.photos) <= most):
        # A list of labels or licences may well cover more photos than the captions do.
        readings = [reading for reading in readings if reading.claim == first.claim]
    best = max(readings, key=lambda each: (len(each.photos), each.parts[0].split is not None))
    for rival in readings:
        if rival is not best and rival.claim >= best.claim:
            if rival.examples is None:
                return usual  # whose error the user has to see
            _refuse_if_as_likely(best, rival)
    if passed_over := [each.name for each in readings if each.photos and each is not best]:
        note = f"The captions are taken from {best.name}, and not from {some(passed_over)}."
        best.parts[0].file.notes.append(note)
    return best


def _refuse_if_as_likely(best: Reading, rival: Reading) -> None:
    """Raises `InputError` unless the rival adds nothing, or is a small draft of the best."""
    is_small = 2 * len(rival.photos) <= len(best.photos)
    for photo, theirs in rival.photos.items():
        ours = best.photos.get(photo)
        if ours and theirs.split in (None, ours.split):
            if is_small or set(theirs.captions) <= set(ours.captions):
                continue
        elif is_small and rival.is_sidecars:
            continue
        said = [
            f"{reading.name}: {example.captions[0]!r:.80}"
            + (f" ({example.split})" if example.split else "")
            if example
            else f"{reading.name}: nothing"
            for reading, example in ((best, ours), (rival, theirs))
        ]
        remedy = "Give the path of one file (--data, or data.path), or move the other away."
        raise InputError(
            f"{best.root} holds several caption files, which differ. For {theirs.name}, "
            f"{said[0]}; {said[1]}. {remedy}"
        )
