"""The usual names of a table's columns, and of records' keys."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from functools import lru_cache

from tfscst.config.data import DataSettings
from tfscst.data.readers.base import Fit

# These match names in lower case, without spaces or punctuation. Earlier patterns win.
_IMAGE = "(image|img|photo|picture|pic)"
FILE = (rf"{_IMAGE}?filename", rf"{_IMAGE}(name|file|path|filepath)?s?|file(path)?|path")
PHOTO = (*FILE, rf"({_IMAGE}|coco|flickr)?(url|uri|link)")
OTHER_PICTURE = (r".*(mask|thumb|depth|segment|condition|attention).*",)
ID = (rf"({_IMAGE}|coco)id", "id|name")
_CAPTION = (
    rf"{_IMAGE}?captions?\d*",
    r"(text|sentence|reference)s?\d*|raw",
    r"(?!.*(id|ids|number|no|index|count|length|lang|language)$).*caption.*",
    r"(description|comment|alttext|alt|annotation)s?\d*",
    r"conversations?|messages|txt|tokens|sentencesraw",
)
_OTHER_DESCRIPTION = r"(image|user|xp)(description|comment)|desc|bodyhtml"  # in EXIF, and in shops
_LATER_CAPTION = (*_CAPTION[:3], f"{_CAPTION[3]}|{_OTHER_DESCRIPTION}", *_CAPTION[4:])
_GENERATED = (
    "(pred(icted|iction)?|gen(erated|eration)?|hyp(othes[ie]s)?|candidate|output|response)s?"
)
PREDICTION = (
    rf"(model|caption|text)?{_GENERATED}(caption|text|sentence)?s?|model(caption|answer)",
)
REFERENCE = (r"(ref|gt|gold|ground|true|target|label).*",)
SPLIT = ("split",)
PERHAPS_SPLIT = (r".*split.*|(data|sub)?set|partition|phase|fold|\d+",)


def known_roles(names: Sequence[str], settings: DataSettings) -> int:
    """Returns how many of the two required columns, photo and caption, a header names: 0 to 2."""
    photo = columns_named(names, settings.image_column) or columns_matching(names, PHOTO + ID)
    wanted = wanted_captions(settings)
    captions = columns_named(names, wanted[0]) if wanted else columns_matching(names, _CAPTION)
    return bool(photo) + bool(set(captions) - set(photo[:1]))


def fit_of_names(names: Sequence[str], settings: DataSettings) -> Fit:
    """Returns how sure it is that records with these keys hold references.

    Results have ids and captions too, so only a column of files or URLs makes it sure.
    """
    if known_roles(names, settings) < 2:
        return Fit.NO
    return Fit.SURE if settings.image_column or columns_matching(names, PHOTO) else Fit.PERHAPS


def wanted_captions(settings: DataSettings) -> list[str]:
    """Returns the names that `data.caption_column` gives."""
    names = settings.caption_column
    return [names] if isinstance(names, str) else names or []


def is_caption_name(name: str) -> bool:
    return bool(likeliest_captions([name], [0]))


def likeliest_captions(names: Sequence[str], among: Sequence[int], rules: int = 2) -> list[int]:
    """Returns those of the columns `among` whose names are the likeliest for captions."""
    if rules == 1:
        return [index for index in columns_matching(names, _CAPTION) if index in among]

    def best(indices: Sequence[int], keys: Iterable[str]) -> list[int]:
        return [indices[place] for place in columns_matching(list(keys), _LATER_CAPTION)]

    stems = {index: names[index].rstrip("0123456789._- ") for index in among}
    by_name = best(among, stems.values())
    # A nested value's own key tells `caption.raw` from `caption.author`, and finds `meta.text`
    # or exiftool's `XMP:Description`.
    left = by_name or among
    return best(left, (re.split("[.:]", stems[index])[-1] for index in left)) or by_name


def series_of(names: Sequence[str], indices: Sequence[int]) -> list[list[int]]:
    """Groups the columns whose names differ only in a number, as `caption_1` and `caption_2` do."""
    by_stem: dict[str, list[int]] = {}
    for index in indices:
        name = _normalized(names[index])
        stem = name if name.isdigit() else re.sub(r"s?\d*$", "", name)
        by_stem.setdefault(stem, []).append(index)
    return list(by_stem.values())


def columns_matching(names: Sequence[str], patterns: Sequence[str]) -> list[int]:
    """Tries `patterns` in order, and returns the columns that match the first one to match any."""
    normalized = list(map(_normalized, names))
    for pattern in map(re.compile, patterns):
        indices = [index for index, name in enumerate(normalized) if pattern.fullmatch(name)]
        if indices:
            return indices
    return []


def columns_named(names: Sequence[str], wanted: str | None) -> list[int]:
    """Returns the columns called `wanted`: exactly, or else ignoring case and punctuation."""
    if not wanted:
        return []
    exact = [index for index, name in enumerate(names) if name == wanted]
    key = _normalized(wanted)
    return exact or [index for index, name in enumerate(names) if name and _normalized(name) == key]


@lru_cache(2**16)
def _normalized(name: str) -> str:
    return re.sub(r"[\W_]+", "", unicodedata.normalize("NFKC", name[:100]).casefold())
