"""What the names of files, folders and splits say, however they were typed."""

import re
import unicodedata
from functools import lru_cache
from pathlib import Path
from urllib.parse import unquote

_PHOTO_SUFFIX = re.compile(
    r"\.(jpe?g|jpe|jfif|jp2|png|gif|bmp|webp|tiff?|hei[cf]|avif|p[bgpn]m|tga)$", re.IGNORECASE
)
FEATURES_SUFFIX = re.compile(r"\.np[yz]$", re.IGNORECASE)
URL = re.compile(r"(?:https?|ftp|s3|gs)://(?P<path>[^?#]*)", re.IGNORECASE)
_CLUTTER = re.compile(r"\..*|~\$.*|__MACOSX|thumbs\.db|desktop\.ini", re.IGNORECASE | re.DOTALL)
_NUMBER = re.compile(r"(?:coco_[a-z]+\d{4}_)?(\d+)(?:\.0+)?")
_SPLIT_NAMES = {
    **dict.fromkeys(("train", "training", "restval"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "dev"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}


def is_clutter(name: str) -> bool:
    return bool(_CLUTTER.fullmatch(name))


def is_photo_name(name: str) -> bool:
    return bool(_PHOTO_SUFFIX.search(name))


def photo_path(written: str) -> Path:
    """Reads a path of any system, or the host and path of a URL."""
    if url := URL.match(written):
        written = unquote(url["path"])
    return Path(written.removeprefix("file://").replace("\\", "/"))


def loose_name(name: str) -> str:
    """Is equal for names that differ only in case, or in how their accents are stored."""
    return name.lower() if name.isascii() else unicodedata.normalize("NFC", name).casefold()


def bare_name(name: str) -> str:
    """Also leaves out a photo's extension, and all that pads a number: `0012.jpg` gives `12`."""
    stem = _PHOTO_SUFFIX.sub("", loose_name(name))
    return number[1].lstrip("0") or "0" if (number := _NUMBER.fullmatch(stem)) else stem


@lru_cache
def standard_split(name: str) -> str | None:
    return _SPLIT_NAMES.get(unicodedata.normalize("NFKC", name).strip(" .").lower())


def split_in_name(path: Path) -> str | None:
    """Returns `val` for `captions_val2017.json` or `val_images/`."""
    return next(filter(None, map(standard_split, re.findall("[A-Za-z]+", path.stem))), None)


def split_of_folder(name: str) -> str | None:
    """Returns `val` for `val2017`, but nothing for an album such as `training day`."""
    return standard_split(name.rstrip("0123456789_-"))
