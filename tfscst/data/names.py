"""Interprets the names of files, folders and splits, allowing for differences in spelling."""

import os
import re
import unicodedata
from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path
from urllib.parse import unquote

from tfscst.runs.older_formats.reading import CURRENT_RULES, ReadingRules

_PHOTO_SUFFIX = re.compile(
    r"\.(jpe?g|jpe|jfif|jp2|png|gif|bmp|webp|tiff?|hei[cf]|avif|p[bgpn]m|tga)$", re.IGNORECASE
)
FEATURES_SUFFIX = re.compile(r"\.np[yz]$", re.IGNORECASE)
URL = re.compile(r"(?:https?|ftp|s3|gs)://(?P<address>(?P<path>[^?#]*)[^#]*)", re.IGNORECASE)
_CLUTTER = re.compile(r"\..*|~\$.*|__MACOSX|thumbs\.db|desktop\.ini", re.IGNORECASE | re.DOTALL)
_NUMBER = re.compile(r"(?:coco_[a-z]+\d{4}_)?(\d+)(?:\.0+)?")
# As in `train-00000-of-00002`, `train_0`, `part3` and `0000`, perhaps with a hash after it. A year
# is no shard's number.
_SHARD = re.compile(
    r"(?:^|[-_.]|[-_.]?(?:part|shard|chunk)[-_.]?)"
    r"(?:\d+[-_]of[-_](?P<count>\d+)|0\d*|\d{1,3})"
    r"(?:-[0-9a-f-]{8,}(?:\.\w+)?)?$",
    re.IGNORECASE,
)
_SPLIT_NAMES = {
    **dict.fromkeys(("train", "training", "restval"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "dev"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}
_EVALUATION = ("eval", "evaluation")  # which mean `test` on the Hugging Face Hub
# As in the Hub's `partial-train`, `train_images` and `TestSet`.
_AROUND_A_SPLIT = re.compile(r"^(partial|images?|imgs?)[-_ ]|[-_ ]?(images?|imgs?|set|data)$")


def is_clutter(name: str) -> bool:
    """Returns whether a name is that of a hidden or system file, such as `Thumbs.db`."""
    return bool(_CLUTTER.fullmatch(name))


def is_photo_name(name: str) -> bool:
    return bool(_PHOTO_SUFFIX.search(name))


def photo_path(written: str) -> Path:
    """Converts a Windows or POSIX path, or the host and path of a URL, to a `Path`."""
    url = URL.match(written)
    if url:
        written = unquote(url["path"])
    return Path(written.removeprefix("file://").replace("\\", "/"))


def path_within(photo: Path, roots: Iterable[Path]) -> str:
    """Returns a photo's path below the first of `roots` that holds it, or else its file name."""
    root = next(filter(photo.is_relative_to, roots), photo.parent)
    return photo.relative_to(root).as_posix()


def common_folder(photos: Iterable[Path]) -> Path:
    """Returns the deepest folder above all photos. `commonpath` would garble `//server/share`."""
    folders = list({photo.parts[:-1] for photo in photos})
    return Path(*os.path.commonprefix(folders))  # noqa: RUF071


def loose_name(name: str) -> str:
    """Returns a key that ignores a name's case, and how Unicode encodes its accents."""
    return name.lower() if name.isascii() else unicodedata.normalize("NFC", name).casefold()


def bare_name(name: str) -> str:
    """Returns `loose_name` without a photo's extension or a number's padding.

    Both `0012.jpg` and `COCO_val2014_000000000012.jpg` give `12`.
    """
    stem = _PHOTO_SUFFIX.sub("", loose_name(name))
    number = _NUMBER.fullmatch(stem)
    if number:
        return number[1].lstrip("0") or "0"
    return stem


def shard_of(path: Path) -> tuple[str, int | None]:
    """Returns a file's stem without its shard's number, and the number of shards if it gives it."""
    match = _SHARD.search(path.stem)
    if not match:
        return path.stem, None
    return path.stem[: match.start()], int(match["count"]) if match["count"] else None


@lru_cache
def standard_split(name: str, rules: ReadingRules = CURRENT_RULES) -> str | None:
    """Returns `train`, `val` or `test` for a usual name of a split, such as `dev`, or else None."""
    name = unicodedata.normalize("NFKC", name).strip(" .").lower()
    if name in _EVALUATION and rules.finds_more_splits:
        return "test"
    return _SPLIT_NAMES.get(name)


@lru_cache
def split_name(written: str, rules: ReadingRules = CURRENT_RULES) -> str:
    """Returns the one spelling of a split's name: a standard one, or else the name in NFC."""
    return standard_split(written, rules) or unicodedata.normalize("NFC", written.strip())


def split_in_name(path: Path, rules: ReadingRules = CURRENT_RULES) -> str | None:
    """Returns the split that a word of a name indicates: `val` for `captions_val2017.json`."""
    words = re.findall("[A-Za-z]+", path.stem)
    words.sort(key=lambda word: word.lower() in _EVALUATION)  # so that `eval_val` is `val`
    splits = (standard_split(word, rules) for word in words)
    return next(filter(None, splits), None)


def split_of_folder(name: str, rules: ReadingRules = CURRENT_RULES) -> str | None:
    """Returns the split that a folder is named for: `val` for `val2017`, None for `test day`."""
    name = name.rstrip("0123456789_-")
    if rules.finds_more_splits:
        name = _AROUND_A_SPLIT.sub("", name.lower())
    return standard_split(name, rules)


def split_of_file(path: Path, rules: ReadingRules = CURRENT_RULES) -> str | None:
    """Returns the split that the name of a file, or else of its folder, indicates."""
    if path.is_dir():
        return None
    return split_in_name(path, rules) or split_of_folder(path.parent.name, rules)
