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
from aioloader.storage.transport import InterruptedTransfer

_MOST_NAMES = 5_000_000
_GLOB = re.compile(r"[*?]|\[.+\]")
_ESCAPES = re.compile(r"(%[0-9a-f]{2})+", re.IGNORECASE)
_NUMBERS = re.compile(r"\{\d+\.\.\d+\}")
_PATTERN = re.compile(rf"{_GLOB.pattern}|\{{.*(,|\.\.).*\}}")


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
        if not await _exists(store, parts.origin + "/".join(names[: count + 1]) + parts.query):
            folder, pattern = "/".join(names[:count]) or "/", "/".join(names[count:])
            return parts.origin + folder + parts.query, pattern
    return location, ""


async def find(
    store: Store, folder: str, pattern: str, is_file: Callable[[str], bool] | None = None
) -> dict[str, str | None]:
    """The matches, relative to `folder`: in a brace's own order, and sorted within a glob.

    With `is_file`, a match that it rejects may be a folder, and stands for all that is in it.
    Names without a glob are taken on trust, so a range needs no listing. On the web, each of those
    comes with its escapes as they were written.
    """
    found: dict[str, str | None] = {}
    listings: dict[tuple[str, int | None], list[str]] = {}
    first, *archive = locations.links(locations.shown(folder).removesuffix("?..."))
    where = "::".join([first.removesuffix("/") + "/" + pattern, *archive])
    escaped = locations.split(folder).scheme in locations.WEB_SCHEMES
    plain = _unescaped if escaped else str
    for name in await shared_pool.run(_expand_braces, pattern, where):
        globs = [name] if is_file is None or is_file(name) else [name, f"{name}/**"]
        if not _GLOB.search(globs[-1]):
            found[plain(name)] = name if escaped else None
            continue
        steps = globs[-1].split("/")
        fixed = next(count for count, step in enumerate(steps) if _GLOB.search(step))
        prefix = plain("".join(f"{step}/" for step in steps[:fixed]))
        depth = None if "**" in steps else len(steps) - fixed
        if (prefix, depth) not in listings:
            listed = await list_all(store, locations.join(folder, prefix), depth)
            listings[prefix, depth] = [prefix + path for path in listed]
        matches = await shared_pool.run(_matching, globs, escaped, listings[prefix, depth])
        found.update(dict.fromkeys(matches))
    if not found:
        raise SourceNotFoundError(f"no file matches {where}")
    return found


async def expand(store: Store, location: str) -> list[str]:
    """The files that a location stands for. In a query, only a range of numbers is a pattern."""
    parts = locations.split(location)
    if _NUMBERS.search(parts.query):
        whole = parts.origin + parts.path + parts.query
        return await shared_pool.run(_expand_braces, whole, locations.shown(location))
    folder, pattern = await split_pattern(store, location)
    if not pattern:
        return [location]
    found = await find(store, folder, pattern)
    start = parts.origin + locations.split(folder).path.rstrip("/")
    places = (
        locations.join(folder, name) if written is None else f"{start}/{written}{parts.query}"
        for name, written in found.items()
    )
    return await shared_pool.run(list, places)


async def list_all(
    store: Store, folder: str, depth: int | None = None, folders: bool = False
) -> list[str]:
    return [path async for page in store.list(folder, depth, folders) for path in page]


async def _exists(store: Store, location: str) -> bool:
    scheme = locations.split(location).scheme
    if not scheme:
        return await shared_pool.run(os.path.lexists, location)
    if scheme in locations.WEB_SCHEMES:  # there, a bracket that is meant as one is escaped
        return False
    try:
        async with contextlib.aclosing(store.list(location)) as pages:
            return bool(await anext(pages, None) or await store.stat(location))
    except InterruptedTransfer:
        raise
    except StorageError:  # a range must work without the right to list
        return False


def _expand_braces(pattern: str, where: str) -> list[str]:
    import bracex

    try:
        return bracex.expand(pattern, keep_escapes=True, limit=_MOST_NAMES)
    except bracex.ExpansionLimitException:
        raise StorageError(f"{where} stands for more than {_MOST_NAMES:,} names") from None


def _unescaped(text: str) -> str:
    return unquote(text, errors="surrogateescape")


def _matching(globs: list[str], escaped: bool, paths: list[str]) -> list[str]:
    from wcmatch import glob

    if escaped:
        globs = [
            _ESCAPES.sub(lambda run: glob.escape(_unescaped(run[0]), unix=True), g) for g in globs
        ]
    matcher = glob.compile(globs, flags=glob.GLOBSTAR | glob.FORCEUNIX)
    return sorted(matcher.filter(paths), key=walk_order)
