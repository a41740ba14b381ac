"""A folder's files for a scan: walked if it is local, and otherwise from one listing."""

import bisect
from collections.abc import Callable, Iterator
from typing import Protocol

from aioloader.runtime.threads import shared_pool
from aioloader.storage import local, locations, patterns
from aioloader.storage.interface import Store


class Tree(Protocol):
    """Its calls block. The same files come in the same order from any store."""

    root: str

    def top(self) -> tuple[list[str], list[str]]:
        """The sorted names of the root's folders, and of its files."""

    def walk(self, folder: str) -> Iterator[str]:
        """The files under one of those folders, or under "" for all, relative to the root."""


async def open_tree(store: Store, location: str, is_file: Callable[[str], bool]) -> Tree:
    """Under a pattern, the root is the folder that it starts from, and only matches are seen."""
    root, pattern = await patterns.split_pattern(store, location)
    if pattern:
        paths = list(await patterns.find(store, root, pattern, is_file))
    elif locations.is_remote(root):
        paths = await patterns.list_all(store, root)
    else:
        return _LocalTree(root)
    return await shared_pool.run(_ListedTree, root, paths)


class _LocalTree:
    def __init__(self, root: str) -> None:
        self.root = root

    def top(self) -> tuple[list[str], list[str]]:
        return local.list_folder(self.root)

    def walk(self, folder: str) -> Iterator[str]:
        return local.walk(self.root, folder)


class _ListedTree:
    def __init__(self, root: str, paths: list[str]) -> None:
        self.root = root
        self._paths = sorted(paths, key=patterns.walk_order)

    def top(self) -> tuple[list[str], list[str]]:
        folders = {path.partition("/")[0] for path in self._paths if "/" in path}
        return sorted(folders), [path for path in self._paths if "/" not in path]

    def walk(self, folder: str) -> Iterator[str]:
        paths, prefix = self._paths, f"{folder}/" if folder else ""
        place = bisect.bisect_left(paths, patterns.walk_order(prefix), key=patterns.walk_order)
        while place < len(paths) and paths[place].startswith(prefix):
            yield paths[place]
            place += 1
