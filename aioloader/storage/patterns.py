"""Globs and brace ranges, the same on every store."""

import contextlib
import os
import re
from collections.abc import Callable
from urllib.parse import unquote

from aioloader.errors import SourceNotFoundError, StorageError
from aioloader.runtime.threads import shared_pool
from aioloader.storage import locations
from aioloader.storage.interface import Store

_MOST_NAMES = 5_000_000
_GLOB = re.compile(r"[*?]|\[.+\]")
_PATTERN = re.compile(rf"{_GLOB.pattern}|\{{.*(,|\.\.).*\}}")


def has_pattern(location: str) -> bool:
    return _PATTERN.search(locations.split(location).path) is not None


def walk_order(path: str) -> str:
    """A sort key that puts a folder's files before its subfolders, as a local walk does."""
    folder, slash, name = path.rpartition("/")
    return (folder + slash).replace("/", "\0") + "\0" + name


async def split_pattern(store: Store, location: str) -> tuple[str, str]:
    """The folder that a pattern starts from, and the pattern, which is empty if there is none.

    A name that really exists, such as `photos [2024]`, is never a pattern.
    """
    parts = locations.split(location)
    path = parts.path if parts.scheme else parts.path.replace(os.sep, "/")
    names = path.rstrip("/").split("/")
    for count, name in enumerate(names):
        spans_folders = "{" in name and _PATTERN.search("/".join(names[count:]))
        if not (_PATTERN.search(name) or spans_folders):
            continue
        if "*" in name or not await _exists(store, parts.origin + "/".join(names[: count + 1])):
            folder, pattern = "/".join(names[:count]) or "/", "/".join(names[count:])
            if parts.scheme in locations.WEB_SCHEMES:
                pattern = unquote(pattern, errors="surrogateescape")
            return parts.origin + folder + parts.query, pattern
    return location, ""


async def find(
    store: Store, folder: str, pattern: str, is_file: Callable[[str], bool] | None = None
) -> list[str]:
    """The matches, relative to `folder`: in a brace's own order, and sorted within a glob.

    With `is_file`, a match that it rejects may be a folder, and stands for all that is in it.
    Names without a glob are taken on trust, so a range needs no listing.
    """
    found: dict[str, None] = {}
    listings: dict[tuple[str, int | None], list[str]] = {}
    where = locations.shown(folder).partition("?...")[0].rstrip("/") + "/" + pattern
    for name in await shared_pool.run(_expand_braces, pattern, where):
        globs = [name] if is_file is None or is_file(name) else [name, f"{name}/**"]
        if not _GLOB.search(globs[-1]):
            found[name] = None
            continue
        steps = globs[-1].split("/")
        fixed = next(count for count, step in enumerate(steps) if _GLOB.search(step))
        prefix = "".join(f"{step}/" for step in steps[:fixed])
        depth = None if "**" in steps else len(steps) - fixed
        if (prefix, depth) not in listings:
            listed = await list_all(store, locations.join(folder, prefix), depth)
            listings[prefix, depth] = [prefix + path for path in listed]
        found.update(
            dict.fromkeys(await shared_pool.run(_matching, globs, listings[prefix, depth]))
        )
    if not found:
        raise SourceNotFoundError(f"no file matches {where}")
    return list(found)


async def expand(store: Store, location: str) -> list[str]:
    """The files that a location stands for."""
    folder, pattern = await split_pattern(store, location)
    if not pattern:
        return [location]
    names = await find(store, folder, pattern)
    return await shared_pool.run(list, (locations.join(folder, name) for name in names))


async def list_all(store: Store, folder: str, depth: int | None = None) -> list[str]:
    return [path async for page in store.list(folder, depth) for path in page]


async def _exists(store: Store, location: str) -> bool:
    scheme = locations.split(location).scheme
    if not scheme:
        return await shared_pool.run(os.path.lexists, location)
    if scheme in locations.WEB_SCHEMES:  # there, a bracket that is meant as one is escaped
        return False
    async with contextlib.aclosing(store.list(location)) as pages:
        if await anext(pages, None):
            return True
    try:
        await store.stat(location)
    except SourceNotFoundError:
        return False
    return True


def _expand_braces(pattern: str, where: str) -> list[str]:
    import bracex

    try:
        return bracex.expand(pattern, keep_escapes=True, limit=_MOST_NAMES)
    except bracex.ExpansionLimitException:
        raise StorageError(f"{where} stands for more than {_MOST_NAMES:,} names") from None


def _matching(globs: list[str], paths: list[str]) -> list[str]:
    from wcmatch import glob

    matcher = glob.compile(globs, flags=glob.GLOBSTAR | glob.FORCEUNIX)
    return sorted(matcher.filter(paths), key=walk_order)
