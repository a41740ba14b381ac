"""From a path, folder, pattern, URL or list of them to files."""

import contextlib
import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from aioloader.errors import SourceNotFoundError, StorageError
from aioloader.runtime.threads import shared_pool
from aioloader.storage import contents, locations, patterns
from aioloader.storage.router import Storage
from aioloader.storage.transport import InterruptedTransfer

_HAS_ENDING = re.compile(r"\.[a-z][a-z0-9]*$")
_ABOUT_THE_DATA = re.compile(
    r"(readme|licen[cs]e|notice|changelog|citation)(\.(md|rst|txt|cff))?"
    r"|(dataset_(infos?|dict)|stats|state|config|info)\.json"
    r"|_success|_(common_)?metadata|_(started|committed)_\d+"
    r"|_ingest\.json|.*\.ledger\.(jsonl|retrying)"
)
_INDEX_PAGE = re.compile(rb"\s*<(!doctype )?html", re.IGNORECASE)


def parse(source: Any) -> tuple[str, ...]:
    one = isinstance(source, str | bytes | os.PathLike)
    if not one and (isinstance(source, Mapping) or not isinstance(source, Iterable)):
        raise TypeError(f"expected a path, a URL or a list of them, not {type(source).__name__}")
    given = [source] if one else list(source)
    if not given or any(isinstance(entry, str) and not entry.strip() for entry in given):
        raise ValueError("the source is empty: give a path, a URL or a list of them")
    entries = tuple(map(locations.normalise, given))
    # A set's order would differ from one rank to the next.
    return tuple(sorted(entries)) if isinstance(source, set | frozenset) else entries


def shown(entries: Sequence[str]) -> str:
    return locations.shown(entries[0]) + f" and {len(entries) - 1} more" * (len(entries) > 1)


def name_of(location: str) -> str:
    """In lower case, and without the ending of a compression."""
    path = locations.split(location).plain_path
    return contents.SUFFIX.sub("", path.replace(os.sep, "/").rpartition("/")[2].lower())


def has_ending(name: str) -> bool:
    return _HAS_ENDING.search(name) is not None


def is_data(path: str) -> bool:
    """False for what tools and people leave beside the data in a folder."""
    left_over = {"_temporary", "_delta_log"}.intersection(path.split("/"))
    return not (left_over or _ABOUT_THE_DATA.fullmatch(name_of(path)))


async def is_folder(storage: Storage, location: str) -> bool:
    parts = locations.split(location)
    if not parts.scheme:
        return await shared_pool.run(os.path.isdir, location)
    top = parts.path.count("/") <= (2 if parts.scheme == locations.HUB_SCHEME else 0)
    if top or parts.path.endswith("/"):
        return True
    try:
        start = await storage.read(location, 0, 64)
    except InterruptedTransfer:
        raise
    except StorageError:
        with contextlib.suppress(StorageError):
            async with contextlib.aclosing(storage.list(location)) as pages:
                async for page in pages:
                    if page:
                        return True
        raise
    return parts.scheme in locations.WEB_SCHEMES and _INDEX_PAGE.match(start) is not None


async def find(
    storage: Storage, entries: Sequence[str], is_ours: Callable[[str], bool], kind: str
) -> list[str]:
    """A file that is named is taken whatever it is called, and a folder gives those of `kind`."""
    found = []
    for entry in entries:
        matches = await patterns.expand(storage, entry)
        if matches != [entry] and name_of(entry).endswith("*"):
            matches = _choose(matches, is_ours) or [path for path in matches if is_data(path)]
        for location in matches:
            trusted = locations.is_remote(location) and is_ours(name_of(location))
            several = len(entries) + len(matches) > 2 and not location.endswith("/")
            if trusted or (several and locations.is_remote(location)):
                found.append(location)  # a request for each of many would take long
            elif await is_folder(storage, location):
                paths = sorted(await patterns.list_all(storage, location), key=patterns.walk_order)
                found += [locations.join(location, path) for path in _choose(paths, is_ours)]
            else:
                found.append(location)
    if not found:
        raise SourceNotFoundError(f"found no {kind} files in {shown(entries)}")
    return found


def _choose(paths: list[str], is_ours: Callable[[str], bool]) -> list[str]:
    """Failing any with the right ending, those with none, such as `train-00000-of-01024`."""
    named = [(path, name_of(path)) for path in paths if is_data(path)]
    ours = [path for path, name in named if is_ours(name)]
    return ours or [path for path, name in named if not has_ending(name)]
