"""Finds the photo or the captions in one cell of a table, or in one value of a record."""

import ast
import json
import re
import warnings
from collections.abc import Iterable, Iterator
from contextlib import suppress
from statistics import mean
from typing import Any

from tfscst.data.names import URL, is_photo_name
from tfscst.data.readers.base import Caption, Unusable, as_text
from tfscst.text.treebank import tokenize

_CAPTION_KEYS = ("captions", "caption", "raw", "text", "tokens")
_SPEECH_KEYS = ("value", "content", "assistant")
_ANSWERERS = ("gpt", "assistant", "model")
_DEEPEST_KEY = 8
_LIST_OF_TEXT = re.compile(r"""\[[\s\[{]*+['"].*\]""", re.DOTALL)
_BETWEEN_PHOTOS = re.compile(r"[,;|]\s*")
_QUOTED = re.compile(r"""("(?:[^"\\]|\\.)*+"?|'(?:[^'\\]|\\.)*+'?)(\s*+(?=['"]))?""")


def is_filled(cell: Any) -> bool:
    return isinstance(cell, bytes | dict | list) or bool(as_text(cell))


def is_sentence(text: str) -> bool:
    """Returns whether a text has several words. In Chinese and the like, no space parts them."""
    return " " in text.strip() or (not text.isascii() and len(tokenize(text[:100])) > 2)


def names_a_photo(cell: Any) -> bool:
    """Returns whether a cell holds a photo's file name or a URL."""
    return isinstance(cell, str) and (is_photo_name(cell.strip()) or bool(URL.match(cell.strip())))


def holds_a_photo(cell: Any) -> bool:
    """Returns whether a cell is a photo's bytes, or Hugging Face's `{bytes, path}`."""
    cell = items_of(cell)[0]
    if isinstance(cell, dict) and "bytes" in cell:
        return isinstance(cell["bytes"], bytes) or isinstance(cell.get("path"), str)
    return isinstance(cell, bytes)


def items_of(cell: Any) -> list[Any]:
    """Returns the items of a list that has any, or else a list of just the cell."""
    return cell if isinstance(cell, list) and cell else [cell]


def photos_listed(cell: Any) -> list[Any]:
    """Returns a cell for each photo of a list, which may be spelled out as in `a.jpg, b.jpg`."""
    listed = parsed(cell)
    if not isinstance(listed, str):
        return items_of(listed)
    names = _BETWEEN_PHOTOS.split(listed.strip())
    is_list = len(names) > 1 and (all(map(is_photo_name, names)) or all(map(URL.match, names)))
    return names if is_list else [cell]


def photo_in(cell: Any) -> tuple[str, bytes | None] | Unusable:
    """Returns the name of a cell's photo, which may be blank, and its bytes if they are there."""
    if isinstance(cell, str):
        return cell.strip(), None
    if isinstance(cell, bytes):
        return "", cell
    if isinstance(cell, list):
        return photo_in(cell[0]) if len(cell) == 1 else Unusable(f"it has {len(cell)} photos")
    if holds_a_photo(cell):
        content = cell["bytes"] if isinstance(cell["bytes"], bytes) else None
        return as_text(cell.get("path")), content
    if isinstance(cell, dict):
        return photo_in(cell.get("path") or Unusable("the photo's name is not text"))
    return cell if isinstance(cell, Unusable) else (as_text(cell), None)


def parsed(cell: Any) -> Any:
    """Returns the list that a cell spells out as Python, NumPy or JSON would, or else the cell."""
    if isinstance(cell, str) and "[" in cell and _LIST_OF_TEXT.fullmatch(cell.strip()):
        source = _QUOTED.sub(_as_python_item, cell)
        errors = (ValueError, SyntaxError, TypeError, RecursionError, MemoryError)
        with suppress(*errors), warnings.catch_warnings(action="ignore"):  # of unknown escapes
            # The round trip joins the two halves in which JSON writes an emoji.
            return json.loads(json.dumps(ast.literal_eval(source.strip())))
    return cell


def _as_python_item(quoted: re.Match[str]) -> str:
    """Adds the comma that NumPy omits between items, and undoes JSON's escape of a slash."""
    text, gap_before_next = quoted.groups()
    return text.replace("\\/", "/") + ("" if gap_before_next is None else ",")


def are_token_lists(cells: Iterable[Any], shortest: int = 3) -> bool:
    """Returns whether the lists among `cells` hold a caption's words, rather than captions.

    They must have `shortest` items on average, since `["dog", "puppy"]` is likely two captions.
    """
    lists = [cell for cell in cells if _is_flat_list(cell)]
    items = [item for cell in lists for item in cell]
    if not lists or len(items) < shortest * len(lists):
        return False
    # A Chinese sentence has no spaces either, but it has more tokens than a word has.
    has_spaces = mean(" " in item.strip() for item in items) > 0.1
    return not has_spaces and mean(len(tokenize(item[:100])) for item in items) < 3


def _is_flat_list(cell: Any) -> bool:
    return isinstance(cell, list) and bool(cell) and all(isinstance(item, str) for item in cell)


def captions_in(cell: Any, as_tokens: bool = False) -> list[Caption]:
    """Returns the captions in a cell: text, a list, a record of a caption, or a conversation.

    Args:
        as_tokens: Whether a flat list of texts is one caption's words.
    """
    if isinstance(cell, str):
        return [cell.strip()]
    if isinstance(cell, dict):
        for key in _CAPTION_KEYS:
            if key in cell:
                return captions_in(cell[key], as_tokens or key == "tokens")
    elif isinstance(cell, list):
        if as_tokens and _is_flat_list(cell):
            return [" ".join(word.strip() for word in cell if word.strip())]
        if is_conversation(cell):
            return _first_answer(cell)
        as_tokens = as_tokens or are_token_lists(cell, shortest=1)
        return [caption for item in cell for caption in captions_in(item, as_tokens)]
    if isinstance(cell, dict | bool | bytes):
        return [Unusable("the caption is not text")]
    return [cell if cell is None or isinstance(cell, Unusable) else as_text(cell)]


def is_conversation(cell: Any) -> bool:
    return isinstance(cell, list) and any(map(_speaker, cell))


def _first_answer(turns: list[Any]) -> list[Caption]:
    """Returns a conversation's first answer. Later ones follow from it, so they are no captions."""
    answers = [turn for turn in turns if _speaker(turn) in _ANSWERERS]
    if not answers:
        return [Unusable("the conversation has no answer from gpt or assistant")]
    captions = captions_in(next(answers[0][key] for key in _SPEECH_KEYS if key in answers[0]))
    if len(answers) > 1:
        captions.append(Unusable("only the conversation's first answer is read"))
    return captions


def _speaker(turn: Any) -> str:
    """Returns who speaks in a turn of a conversation, or blank if `turn` is not one.

    A turn with the keys `user` and `assistant` holds both sides, and counts as the assistant's.
    """
    if not (isinstance(turn, dict) and any(key in turn for key in _SPEECH_KEYS)):
        return ""
    default = "assistant" if "user" in turn else ""
    return as_text(turn.get("from") or turn.get("role") or default).lower()


def keys_in(cell: Any, above: tuple[str, ...] = ()) -> Iterator[tuple[str, ...]]:
    """Yields the keys that lead to each value in a nested record, or in a list of records."""
    for record in items_of(cell):
        is_plain = not isinstance(record, dict) or holds_a_photo(record) or is_conversation(cell)
        if is_plain or len(above) == _DEEPEST_KEY:
            if record:
                yield above
            return
        for key, value in record.items():
            yield from keys_in(value, (*above, key))


def value_at(cell: Any, keys: tuple[str, ...]) -> Any:
    """Returns the value that `keys` lead to, a list of those if they pass a list, or else None."""
    if not keys:
        return cell
    if isinstance(cell, list):
        values = (value_at(item, keys) for item in cell)
        return [value for value in values if value is not None] or None
    return value_at(cell.get(keys[0]), keys[1:]) if isinstance(cell, dict) else None
