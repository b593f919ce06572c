"""Lists folders, each of them once, and looks names up in them."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from tfscst.data.names import bare_name, is_clutter, is_photo_name, loose_name

SEARCHED_DEPTH = 2


class Folder:
    """One that is absent, or cannot be read, is empty."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._inner: dict[str, Folder] = {}

    @cached_property
    def _entries(self) -> tuple[set[str], set[str]]:
        files, folders = set[str](), set[str]()
        with suppress(OSError, ValueError), os.scandir(self.path) as entries:
            for entry in entries:
                with suppress(OSError):  # a loop of links
                    (folders if entry.is_dir() else files).add(entry.name)
        return files, folders

    @cached_property
    def files(self) -> list[str]:
        return sorted(name for name in self._entries[0] if not is_clutter(name))

    def files_ending(self, *suffixes: str) -> list[str]:
        """Is quick in a folder of many photos."""
        fitting = (name for name in self._entries[0] if name.lower().endswith(suffixes))
        return sorted(name for name in fitting if not is_clutter(name))

    @cached_property
    def children(self) -> list["Folder"]:
        return [self.inner(name) for name in sorted(self._entries[1]) if not is_clutter(name)]

    def inner(self, name: str) -> "Folder":
        """Follows a part of a path, which may be `..` or `/`."""
        if name not in self._inner:
            fitting = self._loose_folders.get(loose_name(name), [])
            self._inner[name] = Folder(self.path / (fitting[0] if len(fitting) == 1 else name))
        return self._inner[name]

    def levels(self, depth: int | None = SEARCHED_DEPTH) -> Iterator[list["Folder"]]:
        """Yields itself, then its children, and so on. Links lead to no folder twice."""
        level, seen, reached = [self], {os.path.realpath(self.path)}, 0
        while level:
            yield level
            if reached == depth:
                return
            below = [child for folder in level for child in folder.children]
            # Of a folder and a link to it, the folder is kept.
            below.sort(key=lambda it: not it.path.is_symlink())
            by_place = {os.path.realpath(it.path): it for it in below}
            level = sorted((by_place[it] for it in by_place.keys() - seen), key=lambda it: it.path)
            seen, reached = seen | by_place.keys(), reached + 1

    def walk(self, depth: int | None = SEARCHED_DEPTH) -> list["Folder"]:
        return [folder for level in self.levels(depth) for folder in level]

    def find(self, parts: Sequence[str]) -> tuple["Folder", Sequence[str]]:
        """Returns the folder of a photo's path, and the files in it that its name may mean."""
        folder = self
        for part in parts[:-1]:
            folder = folder.inner(part)
        return folder, folder.photos_named(parts[-1]) if parts else ()

    def photos_named(self, name: str) -> Sequence[str]:
        if name in self._entries[0]:
            return (name,)
        if is_photo_name(name):
            return self._loose_files.get(loose_name(name), ())
        fitting = self._bare_photos.get(bare_name(name), ())
        return [it for it in fitting if it.rpartition(".")[0] == name] or fitting

    @cached_property
    def _bare_photos(self) -> dict[str, list[str]]:
        return _index(filter(is_photo_name, self.files), bare_name)

    @cached_property
    def _loose_files(self) -> dict[str, list[str]]:
        return _index(self._entries[0], loose_name)

    @cached_property
    def _loose_folders(self) -> dict[str, list[str]]:
        return _index(self._entries[1], loose_name)


def _index(names: Iterable[str], key: Callable[[str], str]) -> dict[str, list[str]]:
    by_key = defaultdict(list)
    for name in names:
        by_key[key(name)].append(name)
    return by_key
