"""Keys photos in the cache by their bytes, and by the pixel settings only where those matter."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from tfscst.config.encoder import EncoderSettings
from tfscst.features.pictures import depends_on_rules
from tfscst.support.errors import InputError
from tfscst.support.files import json_digest, read_json
from tfscst.support.memos import memo_path, remember


def photo_keys(
    digests: Mapping[Path, str], settings: EncoderSettings, cache_root: Path
) -> Mapping[Path, str]:
    """Returns each photo's key, given the hash of its bytes.

    An ordinary 8-bit photo's key is that hash, so runs with any pixel settings share its features.
    """
    if settings.pixel_rules == 1 or not (affected := _affected(digests, cache_root)):
        return digests
    rules = [settings.pixel_rules, settings.pixel_range]
    return {
        photo: json_digest([digest, *rules]) if digest in affected else digest
        for photo, digest in digests.items()
    }


def _affected(digests: Mapping[Path, str], cache_root: Path) -> set[str]:
    """Returns the hashes of the photos that the settings affect. A memo saves opening them all."""
    memo_file = memo_path(Path("pixel-rules", json_digest(sorted(digests.values()))), cache_root)
    with suppress(InputError):
        return set(read_json(memo_file))
    affected = {digest for photo, digest in digests.items() if depends_on_rules(photo)}
    remember(memo_file, sorted(affected))
    return affected
