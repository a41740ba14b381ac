"""A folder's files for a scan: walked if it is local, and otherwise from one listing."""

import bisect
import os
import re
from collections.abc import Callable, Iterator
from typing import Protocol

from aioloader.runtime.threads import shared_pool
from aioloader.storage import local, locations, patterns
from aioloader.storage.interface import Store


class Tree(Protocol):
    """Its calls block. The same files come in the same order from any store."""

    root: str

    def top(self, folder: str = "") -> tuple[list[str], list[str]]:
        """The sorted names of the folders, empty ones too, and of the files in a folder."""

    def walk(self, folder: str) -> Iterator[str]:
        """The files under one of those folders, or under "" for all, relative to the root."""


async def open_tree(
    store: Store, location: str, is_file: Callable[[str], bool], folders: bool = True
) -> Tree:
    """Under a pattern, the root is the folder that it starts from, and only matches are seen.

    Without `folders`, a remote folder is seen only if a file lies in it.
    """
    root, pattern = await patterns.split_pattern(store, location)
    if pattern:
        paths = list(await patterns.find(store, root, pattern, is_file))
    elif locations.is_remote(root):
        paths = await patterns.list_all(store, root, folders=folders)
    else:
        return _LocalTree(root)
    return await shared_pool.run(ListedTree, root, paths)


class _LocalTree:
    def __init__(self, root: str) -> None:
        self.root = root

    def top(self, folder: str = "") -> tuple[list[str], list[str]]:
        return local.list_folder(os.path.join(self.root, folder) if folder else self.root)

    def walk(self, folder: str) -> Iterator[str]:
        return local.walk(self.root, folder)


class ListedTree:
    """Among its paths, those that end in a slash are folders."""

    def __init__(self, root: str, paths: list[str]) -> None:
        self.root = root
        self._paths = sorted(paths, key=_order)

    def top(self, folder: str = "") -> tuple[list[str], list[str]]:
        start = len(folder) + bool(folder)
        names = [as_on_disk(path)[start:] for path in self._under(folder)]
        # A marker such as `v1.0/` may also have been listed as an empty file.
        folders = {name.partition("/")[0] for name in names if "/" in name}
        return sorted(folders), [
            name for name in names if name and "/" not in name and name not in folders
        ]

    def walk(self, folder: str) -> Iterator[str]:
        return (path for path in self._under(folder) if not path.endswith("/"))

    def _under(self, folder: str) -> Iterator[str]:
        paths, prefix = self._paths, f"{folder}/" if folder else ""
        place = bisect.bisect_left(paths, _order(prefix), key=_order)
        while place < len(paths) and as_on_disk(paths[place]).startswith(prefix):
            yield paths[place]
            place += 1


def as_on_disk(path: str) -> str:
    """The path with single slashes. In a bucket's key, two in a row stay two."""
    return (re.sub("//+", "/", path) if "//" in path else path).lstrip("/")


def _order(path: str) -> str:
    return patterns.walk_order(as_on_disk(path))
