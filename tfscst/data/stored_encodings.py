"""Finds the code page in which a run of `data.rules` 1 read its captions, which it did not store.

Such a run did store a hash of its captions, which only that reading gives.
"""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress

from tfscst.config.data import DataSettings
from tfscst.data.examples import Dataset
from tfscst.data.readers import BINARY_FORMATS
from tfscst.support.errors import InputError
from tfscst.support.files import possible_code_pages
from tfscst.support.terminal import muted


def load_as_trained(
    load: Callable[[DataSettings, Sequence[DataSettings]], Dataset],
    first: DataSettings,
    more: Sequence[DataSettings],
    digests: Mapping[str, str] | None,
) -> Dataset:
    """Calls `load` in the code page that gives a run's `digests`, or else as usual."""
    dataset = load(first, more)
    if first.rules > 1 or not digests or dataset.digests() == digests:
        return dataset
    text_files = (path for path in dataset.files if path.suffix.lower() not in BINARY_FORMATS)
    for code_page in possible_code_pages(sorted(text_files)):
        tried = [
            settings.model_copy(update={"encoding": settings.encoding or code_page})
            for settings in (first, *more)
        ]
        if tried == [first, *more]:
            break  # each names its encoding, so the data itself has changed
        with suppress(InputError), muted():
            other = load(tried[0], tried[1:])
            if other.digests() == digests:
                return other
    return dataset
