"""What is under review, what has been decided, and what comes next. Threads may share it."""

import threading
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from tfscst.data.readers.base import LONGEST_CAPTION
from tfscst.data.reviews import REVIEW_COLUMN, Reviewed
from tfscst.inference.caption_file import Record
from tfscst.inference.review.file import ReviewFile
from tfscst.inference.review.order import ReviewOrder
from tfscst.support.errors import InputError
from tfscst.text.treebank import tokenize

SKIPPED = ""
Decision = str | None
"""The caption that was accepted or written, `SKIPPED`, or None if nothing is decided."""


class ChangedElsewhere(Exception):
    """Another tab has decided otherwise since this one showed the photo."""


@dataclass
class Item:
    """A photo, or one of a dataset's captions of it."""

    photo: Path
    name: str
    split: str | None = None
    """Its split in the dataset under review, or in the model's, if it is in one."""
    original: str | None = None
    """The dataset's caption. It is None if the model's is under review."""
    match: float | None = None
    others: Sequence[str] = ()
    """The photo's other captions in the dataset."""
    record: Record = field(default_factory=dict)
    """What the model has said of the photo, once it has."""

    @property
    def captions(self) -> list[str]:
        """The caption under review, and then any others of the model's, each on one line."""
        beams = [entry["text"] for entry in self.record.get("top", [])]
        texts = beams if self.original is None else [self.original, *beams]
        return list(dict.fromkeys(" ".join(text.split()) for text in texts))


class ReviewSession:
    """Offers the items one by one, and has each decision written.

    Args:
        items: those with an `original` are offered in this order.
        model: the name that the file records, if a model captions the photos.
    """

    def __init__(self, items: Sequence[Item], file: ReviewFile, model: str | None) -> None:
        self.file = file
        self.items = items
        self._model = model
        self.keys = [file.key(item.photo, _shown_of_dataset(item)) for item in items]
        self.indices = {key: index for index, key in enumerate(self.keys)}
        self._lock = threading.RLock()
        self._is_ready = np.array([item.original is not None for item in items])
        self._is_unreadable = np.zeros(len(items), bool)
        # A photo that the model's dataset has is of little use, or as a scored photo of none.
        self._is_new = np.array([item.split is None for item in items])
        self._order: ReviewOrder | None = None
        self._history = dict.fromkeys(self._decided_keys())
        self._last_shown: int | None = None

    def rank_by(self, order: ReviewOrder) -> None:
        """Has `order` choose among the photos, as `add_record` tells it of them."""
        self._order = order
        for key in self._history:
            order.mark_reviewed(self.indices[key])

    def add_record(self, index: int, record: Record) -> None:
        """Takes the model's captions of an item's photo, or its `error`."""
        with self._lock:
            features = record.pop("features", None)
            self.items[index].record = record
            self._is_unreadable[index] = "error" in record
            self._is_ready[index] = True
            if self._order and features is not None:
                chance = float(record.get("confidence") or np.exp(record["mean_log_probability"]))
                self._order.add(index, features, 1 - chance)

    def shown_without_record(self) -> int | None:
        """Returns the item that the page shows, if the model has not captioned it yet."""
        index = self._last_shown
        return None if index is None or self.items[index].record else index

    def decision(self, key: str) -> Decision:
        if key in self.file.rows:
            return self.file.rows[key]["caption"]
        return SKIPPED if key in self.file.skipped else None

    def decided(self) -> list[str]:
        """Returns the keys that have a decision, the earliest first."""
        with self._lock:
            self.file.refresh()
            current = dict.fromkeys(self._decided_keys())
            return [key for key in self._history | current if key in current]

    def view(self, key: str | None = None) -> dict[str, Any]:
        """Returns what the page shows of an item, by default the next, and of the whole review."""
        with self._lock:
            decided = self.decided()
            is_open = ~self._is_unreadable
            is_open[[self.indices[each] for each in decided]] = False
            key = key or self._next_key(is_open & self._is_ready)
            place = decided.index(key) if key in decided else len(decided)
            num_saved = sum(each in self.file.rows for each in decided)
            return {
                "item": key and self._describe(key),
                "previous": decided[place - 1] if place else None,
                "following": decided[place + 1] if place + 1 < len(decided) else None,
                "saved": num_saved,
                "skipped": len(decided) - num_saved,
                "left": int(is_open.sum()),
                "uncaptioned": int((is_open & ~self._is_ready).sum()),
                "unreadable": int(self._is_unreadable.sum()),
            }

    def decide(self, key: str, decision: Decision, was: Decision) -> Decision:
        """Writes a decision in place of `was`, and returns it as it is stored.

        Raises:
            ChangedElsewhere: if the stored decision is another than `was`.
            InputError: if the caption is unusable.
            OSError: if it cannot be written. Nothing has changed then.
        """
        index = self.indices[key]
        item = self.items[index]
        caption = _checked(decision) if decision else None
        with self._lock:
            self.file.refresh()
            if self.decision(key) not in (was, caption or decision):
                raise ChangedElsewhere
            # A caption outranks a skip, so a failure between the two writes changes no decision.
            if caption:
                self.file.set_caption(key, item.photo, self._cells(key, caption))
            else:
                self.file.set_skipped(key, decision == SKIPPED)
                self.file.set_caption(key, item.photo, None)
            self._history.setdefault(key)
            if self._order and decision is not None:
                self._order.mark_reviewed(index)
            return self.decision(key)

    def _cells(self, key: str, caption: str) -> dict[str, str]:
        item = self.items[self.indices[key]]
        decision = "accepted" if caption in item.captions else "written"
        cells = {"caption": caption, "decision": decision}
        if key in self.file.rows:
            return cells
        shown = _shown_of_dataset(item) or Reviewed.of("model", next(iter(item.captions), ""))
        return cells | {"model": self._model or "", REVIEW_COLUMN: str(shown)}

    def _decided_keys(self) -> list[str]:
        return [key for key in (*self.file.skipped, *self.file.rows) if key in self.indices]

    def _next_key(self, is_offered: np.ndarray) -> str | None:
        if not is_offered.any():
            return None
        if not self._order:
            return self.keys[is_offered.argmax()]
        if (is_offered & self._is_new).any():
            is_offered = is_offered & self._is_new
        return self.keys[np.where(is_offered, self._order.worth, -np.inf).argmax()]

    def _describe(self, key: str) -> dict[str, Any]:
        self._last_shown = self.indices[key]
        item = self.items[self._last_shown]
        of_model = {} if item.original is not None else item.record
        return {
            "key": key,
            "name": item.name,
            "split": item.split,
            "captions": item.captions,
            "others": item.others,
            "decision": self.decision(key),
            "match": item.match,
            "confidence": of_model.get("confidence"),
            "unfamiliar": of_model.get("unfamiliar"),
            "awaits_model": bool(self._model and not item.record),
        }


def _shown_of_dataset(item: Item) -> Reviewed | None:
    return None if item.original is None else Reviewed.of("dataset", item.original)


def _checked(caption: str) -> str:
    """Returns a typed caption on one line, unless training could not read it."""
    caption = "".join(filter(_is_text, " ".join(caption.split())))
    if len(caption) > LONGEST_CAPTION:
        raise InputError(f"A caption has at most {LONGEST_CAPTION:,} characters.")
    if not tokenize(caption):
        raise InputError("The caption has no words. Write one, or skip the photo.")
    return caption


def _is_text(character: str) -> bool:
    return unicodedata.category(character) not in ("Cc", "Cs")
