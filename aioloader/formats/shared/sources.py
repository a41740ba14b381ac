"""From a path, folder, pattern, URL or list of them to files. Finding them blocks."""

import contextlib
import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from aioloader.errors import SourceNotFoundError, StorageError
from aioloader.formats.layout import card, refusals, saved_folders, side_files, tables
from aioloader.formats.layout.partitions import PARTITION
from aioloader.formats.layout.wanted import ALL, Wanted
from aioloader.runtime.threads import shared_pool
from aioloader.storage import contents, locations, patterns
from aioloader.storage.files import Files
from aioloader.storage.router import Storage
from aioloader.storage.transport import InterruptedTransfer

_HAS_ENDING = re.compile(r"\.[a-z][a-z0-9]*$")
_INDEX_PAGE = re.compile(rb"\s*<(!doctype )?html", re.IGNORECASE)
_MAY_BE_PATTERN = re.compile(r"[*?[{]")  # this spares a long list a hop to the loop for each
_HEAD_BYTES = 64 * 1024
_MOST_PROBED = 16


class Found(NamedTuple):
    files: list[str]
    of_all_splits: list[str]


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


def expand(files: Files, entry: str) -> list[str]:
    if not _MAY_BE_PATTERN.search(entry):
        return [entry]
    return files.call(lambda storage: patterns.expand(storage, entry))


def pattern_in(files: Files, entry: str) -> str:
    """Empty if it has none."""
    if not _MAY_BE_PATTERN.search(entry):
        return ""
    return files.call(lambda storage: patterns.split_pattern(storage, entry))[1]


def is_listable(files: Files, location: str, is_ours: Callable[[str], bool], among: int) -> bool:
    """Whether it is a folder. A remote name is believed where asking of each would take long."""
    if not locations.is_remote(location):
        return os.path.isdir(location)
    name = name_of(location)
    if name and (is_ours(name) or among > (1 if has_ending(name) else _MOST_PROBED)):
        return False
    return files.call(lambda storage: is_folder(storage, location))


def find(
    files: Files, entries: Sequence[str], is_ours: Callable[[str], bool], kind: str, wanted: Wanted
) -> Found:
    """A file that is named is taken whatever it is called, and a folder gives those of `kind`."""
    each = [find_in(files, entry, is_ours, wanted, len(entries)) for entry in entries]
    found = Found(*([path for some in lists for path in some] for lists in zip(*each, strict=True)))
    if not found.files:
        raise SourceNotFoundError(f"found no {kind} files in {shown(entries)}")
    return found


def find_in(
    files: Files, entry: str, is_ours: Callable[[str], bool], wanted: Wanted, among: int
) -> Found:
    """One of so many entries. Only a folder that is the whole source must be told its split."""
    found, matches = Found([], []), expand(files, entry)
    if matches != [entry] and name_of(entry).endswith("*"):
        data = [path for path in matches if not side_files.may_be(path)]
        matches = _data_among(matches, is_ours, wanted, lambda path: head(files, path)) or data
    joined = (among > 1 or matches != [entry]) and not wanted.chooses
    for location in matches:
        if is_listable(files, location, is_ours, among + len(matches) - 1):
            asked = wanted._replace(split=ALL) if joined else wanted
            chosen, whole = _in_folder(files, location, is_ours, asked, not joined)
        else:
            wanted.refuse_choice(locations.shown(entry))
            chosen = whole = [location]
        found.files.extend(chosen)
        found.of_all_splits.extend(whole)
    return found


def _in_folder(
    files: Files, folder: str, is_ours: Callable[[str], bool], wanted: Wanted, with_card: bool
) -> Found:
    listed = files.call(lambda storage: patterns.list_all(storage, folder))
    listed.sort(key=patterns.walk_order)
    name = locations.shown(folder)
    chosen = paths = _data_among(
        listed, is_ours, wanted, lambda path: head(files, locations.join(folder, path))
    )
    if not wanted.v1:
        refusals.refuse_stores(name, stores_at(folder, listed), paths)
        config = config_of(files, folder, listed if with_card else (), wanted)
        if saved_folders.are_among(listed, paths):
            chosen = saved_folders.choose_files(
                name, listed, paths, wanted, lambda path: files.read(locations.join(folder, path))
            )
        else:
            chosen = tables.choose_files(name, paths, config, wanted) if paths else []
        refusals.refuse_twins(name, chosen)
    return Found(*([locations.join(folder, path) for path in some] for some in (chosen, paths)))


def _data_among(
    paths: list[str], is_ours: Callable[[str], bool], wanted: Wanted, head: side_files.Head
) -> list[str]:
    """Failing any with the right ending, those with none, such as `train-00000-of-01024`."""
    named = [(path, name_of(path)) for path in paths]
    ours = [path for path, name in named if is_ours(name)]
    if wanted.v1:
        ours = [path for path in ours if not side_files.may_be(path)]
    return side_files.without_side_files(ours, head) or [
        path for path, name in named if not has_ending(name) and not side_files.is_known(path)
    ]


def head(files: Files, location: str, size: int = _HEAD_BYTES) -> bytes:
    """The first bytes of a file's content."""
    file = files.open(location, size)
    if compression := contents.compression_of(file.head):
        return contents.first_bytes(
            contents.decompressed(file.chunks(), compression, file.name), size
        )
    return file.head


def config_of(files: Files, folder: str, listed: Sequence[str], wanted: Wanted) -> card.Config:
    readme = None
    names = [path for path in listed if path.lower() == card.NAME.lower()]
    if names:
        location = locations.join(folder, min(names))
        readme = files.read_start(location, card.MOST_BYTES)
    return card.choose_config(locations.shown(folder), readme, wanted)


def stores_at(folder: str, listed: Iterable[str]) -> dict[str, str]:
    """On disk it also sees hidden marks, and a table of which the folder is only the data."""
    stores = refusals.stores_in(listed)
    if locations.is_remote(folder):
        return stores
    marks, up = [mark for mark in refusals.HIDDEN_MARKS if os.path.exists(f"{folder}/{mark}")], ""
    while PARTITION.fullmatch(name := os.path.basename(folder)) or name == "data":
        folder, up = os.path.dirname(folder), f"{up}../"
        logs = ["_delta_log/", ".hoodie/"] * (name != "data")
        marks += [up + log for log in logs if os.path.isdir(f"{folder}/{log}")]
        if name == "data":
            with contextlib.suppress(OSError):
                marks += [f"{up}metadata/{file}" for file in os.listdir(f"{folder}/metadata")]
            break
    return stores | refusals.stores_in(marks)
