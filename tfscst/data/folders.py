"""Lists folders, finds names in them despite their spelling, and recognizes what tfscst wrote."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from tfscst.data.names import bare_name, is_clutter, is_photo_name, loose_name
from tfscst.data.reviews import REVIEW_COLUMN
from tfscst.runs.outputs import Output

_JSON_TEXT = rb'"(?:[^"\\]|\\.)*"'
_RESULT = re.compile(rb'\{"image_id": (-?\d+|%s), "caption": %s\}' % (_JSON_TEXT, _JSON_TEXT))


class _Entries(NamedTuple):
    files: set[str]
    folders: set[str]


class Folder:
    """A folder that is listed at most once. An absent or unreadable folder counts as empty.

    Args:
        lists_runs: Whether the folders of tfscst's runs count among the subfolders.
    """

    def __init__(self, path: Path, lists_runs: bool = False) -> None:
        self.path = path
        self._lists_runs = lists_runs
        self._inner: dict[str, Folder] = {}

    @cached_property
    def _entries(self) -> _Entries:
        listed = _Entries(files=set(), folders=set())
        with suppress(OSError, ValueError), os.scandir(self.path) as entries:
            for entry in entries:
                with suppress(OSError):  # a loop of links
                    names = listed.folders if entry.is_dir() else listed.files
                    names.add(entry.name)
        return listed

    @cached_property
    def files(self) -> list[str]:
        """The sorted names of the files, without hidden and system files."""
        return sorted(name for name in self._entries.files if not is_clutter(name))

    def files_ending(self, *suffixes: str) -> list[str]:
        """Returns the names in `files` that end in one of the lower-case `suffixes`, in any case.

        It filters before it sorts, which is quicker than `files` in a folder of many photos.
        """
        matches = (name for name in self._entries.files if name.lower().endswith(suffixes))
        return sorted(name for name in matches if not is_clutter(name))

    @cached_property
    def children(self) -> list["Folder"]:
        folders = (
            self.inner(name) for name in sorted(self._entries.folders) if not is_clutter(name)
        )
        return [folder for folder in folders if self._lists_runs or not _is_run(folder.path)]

    def inner(self, name: str) -> "Folder":
        """Returns the subfolder `name`, in whatever case it is spelled. `..` and `/` work too."""
        if name not in self._inner:
            matches = self._loose_folders.get(loose_name(name), [])
            path = self.path / (matches[0] if len(matches) == 1 else name)
            self._inner[name] = Folder(path, self._lists_runs)
        return self._inner[name]

    def walk(self, depth: int | None = 2) -> list["Folder"]:
        """Returns this folder and those up to `depth` levels below it, the shallowest first.

        A folder that links make reachable by several paths is listed once. None means any depth.
        """
        found = {os.path.realpath(self.path): self}
        level = [self]
        levels_done = 0
        while level and levels_done != depth:
            below = [child for folder in level for child in folder.children]
            # Links sort first, so that a real folder replaces any link to it in the dictionary.
            below.sort(key=lambda folder: not folder.path.is_symlink())
            by_real_path = {os.path.realpath(folder.path): folder for folder in below}
            level = [folder for path, folder in by_real_path.items() if path not in found]
            found = by_real_path | found
            levels_done += 1
        return sorted(found.values(), key=lambda folder: (len(folder.path.parts), folder.path))

    def find(self, parts: Sequence[str]) -> tuple["Folder", Sequence[str]]:
        """Follows the parts of a photo's path. Returns its folder and the matching file names."""
        folder = self
        for part in parts[:-1]:
            folder = folder.inner(part)
        return folder, folder.photos_named(parts[-1]) if parts else ()

    def photos_named(self, name: str) -> Sequence[str]:
        """Returns the names of the files in this folder that `name` may refer to.

        An exact match wins. Otherwise case is ignored, and a name without a photo's extension is
        compared by `bare_name`.
        """
        if name in self._entries.files:
            return (name,)
        if is_photo_name(name):
            return self._loose_files.get(loose_name(name), ())
        matches = self._bare_photos.get(bare_name(name), ())
        return [match for match in matches if match.rpartition(".")[0] == name] or matches

    @cached_property
    def _bare_photos(self) -> dict[str, list[str]]:
        return _index(filter(is_photo_name, self.files), bare_name)

    @cached_property
    def _loose_files(self) -> dict[str, list[str]]:
        return _index(self._entries.files, loose_name)

    @cached_property
    def _loose_folders(self) -> dict[str, list[str]]:
        return _index(self._entries.folders, loose_name)


def _is_run(path: Path) -> bool:
    # Unlike `Path.is_file`, this does not raise in a folder that may not be entered.
    return all(os.path.isfile(path / name) for name in ("run.json", "config.yaml"))  # noqa: PTH113


def _index(names: Iterable[str], key: Callable[[str], str]) -> dict[str, list[str]]:
    by_key = defaultdict(list)
    for name in names:
        by_key[key(name)].append(name)
    return by_key


def is_own_output(path: Path) -> bool:
    """Returns whether a file is of `review`, `caption --output`, `--per-image` or `--results`."""
    with suppress(OSError), path.open("rb") as file:
        start = file.read(2**13)
        if b"mean_log_probability" in start or REVIEW_COLUMN.encode() in start:
            return True
        if b"CIDEr" in start and b"references" in start:
            return True
        if start.startswith(b"[") and _RESULT.match(start, 1):
            # References in the same form have several captions for an image, or end otherwise.
            ids = _RESULT.findall(start)
            file.seek(-2, os.SEEK_END)
            if len(set(ids)) == len(ids) and file.read() == b"]\n":
                return True
        return Output(path, "").receipt.exists()
    return False


def is_corrected(path: Path) -> bool:
    """Returns whether an output's receipt shows that someone has changed it."""
    output = Output(path, "")
    return "digests" in output.last_entry() and not output.is_unchanged()
