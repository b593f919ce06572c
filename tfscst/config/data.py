"""The settings that say where a dataset is, and how to read it."""

from typing import Literal

from pydantic import field_validator

from tfscst.config.values import Count, Settings


class DataSettings(Settings):
    path: str | None = None
    """An annotation file or a dataset's folder (`--data`). With none, `fit` runs the demo."""
    images: str | None = None
    """The photos' folder, if it is not found beside the annotations (`--images`)."""
    features: str | None = None
    """Ready-made features, which replace photos and encoder (`--features`)."""
    image_column: str | None = None
    """The column, or the key of JSON records, that names the photo. Unset: it is detected."""
    caption_column: str | list[str] | None = None
    """The column of captions, or a list of such. Unset: they are detected."""
    split_column: str | None = None
    """The column that names the split. Unset: it is detected."""
    encoding: str | None = None
    """The encoding, such as `cp1250`, of text files that are not Unicode. Unset: it is detected."""
    token_cells: bool = True
    """Reads a Flickr token file that a spreadsheet has saved, with quotes or further columns. If
    false, as in runs of format 1, the caption is the whole line after the photo's name."""
    rules: Literal[1, 2] = 2
    """How columns, captions and splits are chosen. Runs of formats 1 and 2 keep `1`, so that their
    data is read and split as it was."""
    sheet: str | None = None
    """A workbook's sheet. Unset: the only one that holds captions."""
    group_by: str | None = None
    """A column or key. Photos that share its value stay together when validation is held out."""
    required: bool = False
    """Refuse to run without a dataset, instead of running the demo."""
    limit: Count | None = None
    """At most this many images per split, for trials."""
    limit_by: Literal["hash", "name"] = "hash"
    """Which images `limit` keeps: a sample by a hash of their names, or the first by name."""
    caption_limit: Count | None = None
    """At most this many captions for each training image, chosen by a hash, for trials."""
    min_word_count: Count = 5
    """A word that occurs fewer times than this in the training split becomes the unknown token. The
    threshold is lowered, with a warning, if the remaining words would cover under 80% of the
    text."""

    @field_validator("encoding")
    @classmethod
    def _check_encoding(cls, name: str | None) -> str | None:
        try:
            b"text".decode(name or "utf-8", "ignore")
        except (LookupError, ValueError):
            raise ValueError(
                f"'{name}' is not an encoding. Give Python's name for one, such as cp1250."
            ) from None
        return name
