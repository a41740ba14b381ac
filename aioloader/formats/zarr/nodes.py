"""Finding Zarr stores, and the arrays in them. All of it blocks."""

import json
import os
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from aioloader.errors import FormatError, SourceNotFoundError, StorageError
from aioloader.formats.layout import tables
from aioloader.formats.layout.wanted import ALL, Wanted
from aioloader.formats.shared import sources
from aioloader.storage import local, locations, patterns
from aioloader.storage.files import File, Files
from aioloader.storage.interface import is_hidden
from aioloader.storage.transport import InterruptedTransfer

_DOCUMENTS = ("zarr.json", ".zarray", ".zgroup")
_HEAD_BYTES = 64 * 1024
_MOST_BYTES = 64 * 1024**2
_DEEPEST = 16


class Node(NamedTuple):
    """An array or a group."""

    folder: str
    file: File
    document: dict[str, Any]

    @property
    def is_array(self) -> bool:
        return "shape" in self.document


def find_document(files: Files, folder: str) -> File | None:
    refusal = None
    for name in _DOCUMENTS:
        try:
            return files.open(locations.join(folder, name), _HEAD_BYTES)
        except SourceNotFoundError:
            continue
        except InterruptedTransfer:
            raise
        except StorageError as error:  # a bucket that can't be listed says 403 of what it lacks
            refusal = refusal or error
    if refusal:
        raise refusal
    return None


def node_of(folder: str, file: File) -> Node:
    file.refuse_pointer()
    if file.size > _MOST_BYTES:
        raise FormatError(f"{file.name} is over the limit of {_MOST_BYTES:,} bytes for metadata")
    try:
        document = json.loads(file.read(0, file.size))
    except (ValueError, RecursionError) as error:
        raise FormatError(f"{file.name} is truncated or damaged: {error}") from None
    if not isinstance(document, dict) or document.get("zarr_format") not in (2, 3):
        raise FormatError(f"{file.name} is not the metadata of Zarr 2 or 3")
    node = Node(folder, file, document)
    if not node.is_array and (document.get("node_type") == "array" or "chunks" in document):
        raise FormatError(f"{file.name} is damaged: it gives no shape")
    return node


def arrays_in(files: Files, group: Node, named: Sequence[Any]) -> dict[str, Node]:
    """Those with rows, by their paths. If all the `named` are there, nothing is listed."""
    found = dict(_nodes_at(files, group.folder, named))
    if not named or len(found) < len(named) or not all(n.is_array for n in found.values()):
        found = dict(_descendants(files, group, 0))
    return {path: node for path, node in found.items() if node.document.get("shape")}


def _nodes_at(files: Files, folder: str, paths: Sequence[Any]) -> Iterator[tuple[str, Node]]:
    for path in paths:
        steps = re.split(r"[/\\]", path) if isinstance(path, str) else [""]
        inside = all(step and not is_hidden(step) for step in steps)
        if inside and (file := find_document(files, inner := locations.join(folder, path))):
            yield path, node_of(inner, file)


def _descendants(files: Files, group: Node, depth: int) -> Iterator[tuple[str, Node]]:
    if depth > _DEEPEST:
        raise FormatError(f"{locations.shown(group.folder)} lies over {_DEEPEST} groups deep")
    try:
        names = _subfolders(files, group.folder)
    except InterruptedTransfer:
        raise
    except StorageError as error:
        if paths := _consolidated(files, group):
            yield from _nodes_at(files, group.folder, paths)
            return
        raise StorageError(f"{error}. Name the group's arrays in columns=") from None
    for name, node in _nodes_at(files, group.folder, names):
        if node.is_array:
            yield name, node
        else:
            for path, inner in _descendants(files, node, depth + 1):
                yield f"{name}/{path}", inner


def _consolidated(files: Files, group: Node) -> list[str]:
    """Only the paths are taken from it, since it may be older than the arrays."""
    try:
        if group.document["zarr_format"] == 3:
            paths = list(group.document["consolidated_metadata"]["metadata"])
        else:
            keys = json.loads(files.read(locations.join(group.folder, ".zmetadata")))["metadata"]
            paths = [key.removesuffix("/.zarray") for key in keys if key.endswith("/.zarray")]
        return sorted(paths, key=lambda path: path.split("/"))
    except (SourceNotFoundError, LookupError, TypeError, ValueError, AttributeError):
        return []


def _subfolders(files: Files, folder: str) -> list[str]:
    if not locations.is_remote(folder):
        return local.list_folder(folder)[0]
    listed = files.call(lambda storage: patterns.list_all(storage, folder, 1, folders=True))
    return sorted({path.partition("/")[0] for path in listed if "/" in path})


def is_only_zarr(files: Files, entry: str, is_data: Callable[[str], bool]) -> bool:
    """Whether it is a store, a pattern for stores, or a folder with nothing else that is data."""
    stores = stores_of(files, entry, Wanted(ALL), True)
    if not stores or find_document(files, stores[0]) is None:
        return False
    if stores == [entry] or sources.pattern_in(files, entry):
        return True
    beside = files.call(lambda storage: patterns.list_all(storage, entry, 1))
    return len(_subfolders(files, entry)) == len(stores) and not any(map(is_data, beside))


def stores_of(files: Files, entry: str, wanted: Wanted, alone: bool) -> list[str]:
    """One entry of a source: a store, a pattern for stores, or a folder of them."""
    name = locations.shown(entry)
    root, pattern = files.call(lambda storage: patterns.split_pattern(storage, entry))
    if pattern:
        found = _matches(files, root, pattern, entry)
    elif os.path.isfile(entry):
        raise FormatError(
            f"{name} is a file, and a Zarr store is a folder. Unpack it if it's a zip"
        )
    elif sources.name_of(entry).endswith(".zarr") or find_document(files, entry):
        found = [entry]
    else:
        names = _subfolders(files, entry)
        names = [n for n in names if find_document(files, locations.join(entry, n))]
        wanted = wanted if alone or wanted.chooses else wanted._replace(split=ALL)
        config = sources.config_of(files, entry, (), wanted)
        chosen = tables.choose_files(name, names, config, wanted) if names else []
        return [locations.join(entry, store) for store in chosen]
    wanted.refuse_choice(name)
    return found


def _matches(files: Files, root: str, pattern: str, entry: str) -> list[str]:
    """Other patterns match files, for which every chunk would have to be listed."""
    from wcmatch import fnmatch

    if not re.search(r"[*?[]", pattern):
        return sources.expand(files, entry)
    if "**" in pattern:
        raise ValueError(
            f"{locations.shown(entry)}: ** can't find Zarr stores. Use * for each level"
        )
    folders = [root]
    for step in pattern.split("/"):
        folders = [
            locations.join(folder, name)
            for folder in folders
            for name in fnmatch.filter(_subfolders(files, folder), step, flags=fnmatch.BRACE)
        ]
    return folders
