"""What the conversions must learn from a table's rows before they start."""

import itertools
import logging
import unicodedata
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from aioloader.datasets.blocks.cache import Rows
from aioloader.errors import ColumnError, FormatError
from aioloader.formats.conversion.values import as_text, is_missing
from aioloader.formats.shared.columns import Table
from aioloader.formats.shared.part import Part
from aioloader.formats.shared.projection import folded, listed

logger = logging.getLogger("aioloader")

_FIRST_ROWS = 1000
_ROWS_AT_ONCE = 16_384
_MOST_CLASSES = 2**24  # float32 holds no larger number exactly


def _samples(parts: Sequence[Part]) -> Iterator[dict[Any, Any]]:
    for piece in itertools.chain.from_iterable(part.pieces(None) for part in parts):
        for start in range(0, count := len(piece.numbers), _FIRST_ROWS):
            rows = np.arange(start, min(count, start + _FIRST_ROWS))
            yield from (one for one in piece.rows.samples(rows) if isinstance(one, dict))


def examples(
    parts: Sequence[Part], wanted: Collection[Any], most_rows: int | None
) -> dict[Any, Any]:
    """Each field of the first rows with a value of it, or None if they have none.

    It reads on until it has seen the `wanted` fields, which a record without a schema may lack.
    """
    found: dict[Any, Any] = {}
    unseen = set(map(folded, wanted))
    for number, sample in enumerate(itertools.islice(_samples(parts), most_rows), 1):
        for name, value in sample.items():
            if found.get(name) is None:
                if name not in found:
                    unseen.discard(folded(name))
                found[name] = value
        if number >= _FIRST_ROWS and not unseen:
            break
    return found


def distinct_values(parts: Sequence[Part], fillers: Mapping[Any, Any]) -> dict[Any, list[Any]]:
    """Sorted, for each column of `fillers`. A column's filler counts, whether needed or not."""
    found = {name: {filler} for name, filler in fillers.items()}
    for part in parts:
        for number, count in enumerate(np.diff(part.edges).tolist()):
            try:
                block = part.block(number)
            except FormatError:  # its samples fail when they are read
                continue
            for start in range(0, count, _ROWS_AT_ONCE):
                rows = np.arange(start, min(count, start + _ROWS_AT_ONCE))
                for name, values in _columns(block, rows, fillers).items():
                    _add(found[name], values, name)
    return {name: _sorted(values, name) for name, values in found.items()}


def _columns(block: Rows, rows: Any, names: Collection[Any]) -> dict[Any, Any]:
    if isinstance(block, Table):
        block = Table({name: block.by_name[name] for name in names}, block.errors)
    try:
        columns = block.columns(rows, np.empty)
        return {name: columns[name] for name in names}
    except Exception:  # some row fails, or the format has no columns
        samples = [one for one in block.samples(rows) if isinstance(one, dict)]
        return {name: [sample.get(name) for sample in samples] for name in names}


def _add(found: set[Any], values: Any, name: Any) -> None:
    values = np.unique(values).tolist() if isinstance(values, np.ndarray) else values
    try:
        found.update(values)
    except TypeError:
        for value in values:
            if isinstance(value, dict):
                raise ColumnError(f'"{name}" holds {value!r:.60}, which is no class') from None
            _add(found, value if isinstance(value, list | np.ndarray) else [value], name)
    if len(found) > _MOST_CLASSES:
        raise ColumnError(f'"{name}" has over {_MOST_CLASSES:,} values, too many for classes')


def _sorted(found: set[Any], name: Any) -> list[Any]:
    found = {as_text(value) if isinstance(value, str | bytes) else value for value in found}
    values = [v.item() if isinstance(v, np.generic) else v for v in found if not is_missing(v)]
    alike: dict[str, str] = {}
    for text in sorted(value for value in values if isinstance(value, str) and len(value) > 1):
        key = unicodedata.normalize("NFKC", text).casefold().rstrip(".")
        if (other := alike.setdefault(key, text)) != text:
            logger.warning("%r has both %r and %r, which get different numbers.", name, other, text)
            break
    try:
        return sorted(values)
    except TypeError:
        kinds = listed(sorted({type(value).__name__ for value in values}))
        raise ColumnError(
            f'"{name}" holds values of the types {kinds}, which have no order. List its classes'
        ) from None
