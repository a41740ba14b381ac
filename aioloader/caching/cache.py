"""`FolderCache`: what one call of `Dataset.cache(folder=...)` shares among its datasets."""

import logging
import os
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from aioloader.caching import keys
from aioloader.caching.folder import recipes_in
from aioloader.caching.origins import Origin
from aioloader.caching.store import Store
from aioloader.runtime import activity
from aioloader.storage import locations
from aioloader.storage.cache import CacheStats
from aioloader.transforms.base import Transform

logger = logging.getLogger("aioloader")


class Warnings:
    """Each kind is logged once."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._given = folder, dict[str, object]()

    def once(self, kind: str, message: str) -> None:
        if self._given.setdefault(kind, mine := object()) is mine:
            logger.warning("The cache in %s %s", self._folder, message)

    def disk_failed(self, error: OSError) -> None:
        reason = error.strerror or error
        self.once("disk", f"can't keep more samples: {reason}. Loading goes on without that.")


class FolderCache:
    """Making one touches no file. Any thread may use it."""

    def __init__(self, folder: str | os.PathLike[str], max_bytes: int, key: str | None) -> None:
        if os.name != "posix":
            raise OSError("a folder cache needs Linux or macOS. Leave out folder=")
        if not os.fspath(folder):
            raise ValueError("folder must be a path, not empty")
        if locations.is_remote(place := locations.normalise(folder)):
            raise ValueError(f"a cache needs a local folder, not {locations.shown(place)}")
        if not isinstance(key, str | None):
            raise TypeError(f"key must be text, not {key!r}")
        self.folder, self.max_bytes, self.key = Path(place), max_bytes, key
        self.warnings = Warnings(self.folder)
        self._hits = self._misses = 0
        self._begin()

    def __reduce__(self) -> tuple[Any, ...]:
        return FolderCache, (self.folder, self.max_bytes, self.key)

    def _begin(self) -> None:
        self._stores: dict[int, Store] = {}
        self._by_recipe: dict[str, Store] = {}
        self._lock, self._forks = threading.Lock(), activity.forks

    def _after_any_fork(self) -> None:
        if self._forks != activity.forks:  # the parent's threads may have held the locks
            self._begin()

    def store(self, number: int, origin: Origin, steps: Sequence[Transform]) -> Store:
        """Where the dataset with this number keeps its samples. It blocks."""
        self._after_any_fork()
        if (store := self._stores.get(number)) is None:
            name = keys.recipe_name(origin.description(), steps, self.key)
            recipe = recipes_in(self.folder) / name
            made = Store(recipe, self.max_bytes, origin.files, self.warnings.disk_failed)
            store = self._stores[number] = self._by_recipe.setdefault(name, made)
        store.refresh()
        return store

    def count(self, hits: int, misses: int) -> None:
        with self._lock:
            self._hits, self._misses = self._hits + hits, self._misses + misses

    def stats(self) -> CacheStats:
        """What this process knows, with no I/O."""
        stores = list(self._by_recipe.values())
        return CacheStats(
            sum(store.index.bytes for store in stores),
            sum(len(store.index.records) for store in stores),
            self._hits,
            self._misses,
            sum(store.evictions for store in stores),
        )
