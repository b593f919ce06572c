"""Keys photos in the cache by their bytes, and by the pixel settings only where those matter."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from tfscst.config.encoder import EncoderSettings
from tfscst.data.pixels.pictures import DEFAULT_SETTINGS, first_rules_that_differ
from tfscst.support.errors import InputError
from tfscst.support.files import json_digest, read_json
from tfscst.support.memos import memo_path, remember


def photo_keys(
    digests: Mapping[Path, str], settings: EncoderSettings, cache_root: Path
) -> Mapping[Path, str]:
    """Returns each photo's key, given the hash of its bytes.

    An ordinary 8-bit photo's key is that hash, so runs with any pixel settings share its features.
    """
    if settings.pixel_rules == 1:
        return digests
    first_rules = _first_rules(digests, cache_root)

    def key(digest: str) -> str:
        if digest not in first_rules or settings.pixel_rules < first_rules[digest]:
            return digest
        pixel_range = settings.pixel_range if first_rules[digest] == 2 else None
        return json_digest([digest, settings.pixel_rules, pixel_range])

    return {photo: key(digest) for photo, digest in digests.items()}


def _first_rules(digests: Mapping[Path, str], cache_root: Path) -> dict[str, int]:
    """Returns `first_rules_that_differ` by hash, where it is set. A memo saves opening them all."""
    # A memo knows only the rules of the release that wrote it.
    subject = Path(
        f"pixel-rules-{DEFAULT_SETTINGS.pixel_rules}", json_digest(sorted(digests.values()))
    )
    memo_file = memo_path(subject, cache_root)
    with suppress(InputError):
        return read_json(memo_file)
    found = {digest: first_rules_that_differ(photo) for photo, digest in digests.items()}
    first_rules = {digest: rules for digest, rules in found.items() if rules}
    remember(memo_file, first_rules)
    return first_rules
