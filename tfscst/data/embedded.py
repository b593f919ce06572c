"""Writes photos that come as bytes, inside Parquet files or records, to files under the cache."""

import re
from pathlib import Path

from tfscst.data.names import photo_path
from tfscst.support.files import atomic, bytes_digest

_UNSAFE = re.compile(r"[^\w .,()+@=-]|^[. ]|[. ]$")
_LONGEST_NAME_BYTES = 150


def store_photo(content: bytes, name: str, split: str, cache_root: Path | None) -> Path:
    """Returns the path of a file that holds `content`, and writes it unless it is there and whole.

    The folder is named by the content's hash, so that two photos of one name stay apart. A photo
    without a `name` is named by its hash and `split`, so that two splits never share a file.
    Without `cache_root`, nothing is written, and the path is relative.
    """
    digest = bytes_digest(content)
    suffix = ".png" if content.startswith(b"\x89PNG") else ".jpg"
    name = photo_path(name).name or "-".join(filter(None, (digest, split))) + suffix
    name = name.encode(errors="replace")[-_LONGEST_NAME_BYTES:].decode(errors="ignore")
    path = Path("photos", digest, _UNSAFE.sub("_", name))
    if cache_root is None:
        return path
    if not ((path := cache_root / path).is_file() and path.read_bytes() == content):
        with atomic(path) as scratch:
            scratch.write_bytes(content)
    return path
