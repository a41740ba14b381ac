"""The brackets and commas of JSON, found without parsing its values."""

import contextlib
import itertools
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from aioloader.formats.records.records import Limits
from aioloader.formats.shared.projection import listed
from aioloader.sample import Indices

SPACE = b" \t\r\n"
NOT_SPACE = re.compile(rb"[^ \t\r\n]")
QUOTE, COMMA, OPEN, CLOSE = 1, 2, 3, 4

_STEP = 1024 * 1024
_MOST_NAMED = 1000
_KINDS = bytes(
    {34: QUOTE, 44: COMMA, 91: OPEN, 123: OPEN, 93: CLOSE, 125: CLOSE}.get(byte, 0)
    for byte in range(256)
)


class Structure(NamedTuple):
    """Of the brackets outside strings, and of those commas there that are in no bracket."""

    places: Indices
    depths: Indices
    """After each."""
    kinds: Indices


def structure(data: bytes, deepest: int | None = None, depth: int = 0) -> Structure:
    """The brackets and commas at depth 0 and below, and the last one, where `data` starts at
    `depth`. It stops at the first that is past `deepest`."""
    if b"\\" in data:
        data = data.replace(b"\\\\", b"__").replace(b'\\"', b"__")
    found, quotes = [np.empty((3, 0), np.int64)], 0
    for start in range(0, len(data), _STEP):  # or a long record would take many times its size
        kinds = np.frombuffer(data[start : start + _STEP].translate(_KINDS), np.uint8)
        places = np.flatnonzero(kinds)
        if not len(kinds := kinds[places]):
            continue
        counts = quotes + np.cumsum(kinds == QUOTE)
        outside = (counts % 2 == 0) & (kinds != QUOTE)
        places, kinds, quotes = places[outside], kinds[outside], int(counts[-1])
        depths = depth + np.cumsum((kinds == OPEN).astype(np.int64) - (kinds == CLOSE))
        keep = depths <= 0
        keep[-1:] = True
        if deepest is not None and (deep := np.flatnonzero(depths > deepest)).size:
            keep[deep[0]], keep[deep[0] + 1 :] = True, False
        found.append(np.stack([start + places[keep], depths[keep], kinds[keep]]))
        depth = int(depths[keep][-1]) if len(depths) else depth
        if deepest is not None and depth > deepest:
            break
    return Structure(*np.concatenate(found, axis=1))


def skip_space(data: bytes, start: int) -> int:
    found = NOT_SPACE.search(data, start)
    return found.start() if found else len(data)


def _in_pieces(
    chunks: Iterable[bytes], depth: int, limits: Limits
) -> Iterator[tuple[bytes, Structure]]:
    """The bytes again, cut only after a bracket or a comma, so never within a string."""
    data, left = b"", 0
    for chunk in chunks:
        data += chunk
        if len(data) < 2 * left:  # waiting keeps the work on a long string linear
            continue
        found, used = structure(data, depth=depth), 0
        if len(found.places):
            used, depth = int(found.places[-1]) + 1, int(found.depths[-1])
            yield data[:used], found
        data = data[used:]
        if (left := len(data)) > limits.record_bytes:
            raise ValueError(f"it has a value of which {limits.too_large()}")
    yield data, structure(data, depth=depth)


def find_array(chunks: Iterable[bytes], keys: Sequence[str], limits: Limits) -> tuple[int, int]:
    """The offset just inside the array that these keys lead to, and the line feeds before it.

    A `ValueError` says which arrays there are.
    """
    outside = -len(keys) - 1  # so that the array is at depth 0, the deepest that is kept
    path: list[str | None] = []
    arrays: list[object] = []
    offset = lines = 0
    for data, (places, depths, kinds) in _in_pieces(chunks, outside, limits):
        ends = np.flatnonzero(depths <= outside)[:1]
        for mark in np.flatnonzero((kinds == OPEN) & (depths <= 0)).tolist():
            if len(ends) and mark >= ends[0]:
                break
            place, previous = int(places[mark]), int(places[mark - 1]) if mark else -1
            path[depths[mark] - outside - 1 :] = [_key(data[previous + 1 : place])]
            if data[place] != ord("["):
                continue
            if path[1:] == list(keys):
                return offset + place + 1, lines + data.count(b"\n", 0, place)
            if path[1:] and None not in path[1:] and len(arrays) < _MOST_NAMED:
                arrays.append(path[1] if len(path) == 2 else path[1:])
        if len(ends):
            break
        offset, lines = offset + len(data), lines + data.count(b"\n")
    field = keys[0] if len(keys) == 1 else list(keys)
    raise ValueError(
        f"it is cut short, or is no object with an array at field={json.dumps(field)}. Its arrays "
        f"are at {listed(arrays)}"
    )


def _key(text: bytes) -> str | None:
    """From what stands before a value. None for the item of an array."""
    with contextlib.suppress(ValueError):
        return str(json.loads(text.strip(SPACE).removesuffix(b":")))
    return None


def fault_after_array(chunks: Iterable[bytes], depth: int, limits: Limits) -> str | None:
    """What follows an array that is within `depth` objects must close them, and end there."""
    pieces = _in_pieces(chunks, depth, limits)
    try:
        for data, (places, depths, _) in pieces:
            if len(ends := places[depths <= 0]):
                rest = itertools.chain([data[ends[0] + 1 :]], (later for later, _ in pieces))
                if any(map(NOT_SPACE.search, rest)):
                    return "more follows the object. field= is for a file that is one object"
                return None
    except ValueError as error:
        return str(error)
    return "the file is truncated: it is cut short before the closing }"
