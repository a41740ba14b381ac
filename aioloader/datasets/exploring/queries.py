"""What `column`, `filter`, a stratified `split` and `to_pandas` make of a dataset's columns."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any

import numpy as np

from aioloader import arguments, extras
from aioloader.datasets.exploring.columns import as_values, plain_fields, read_columns, samples
from aioloader.datasets.exploring.scan import Scan
from aioloader.datasets.selections import Listed, Share
from aioloader.sample import Array, Indices
from aioloader.sampling.permutation import Permutation

_ROWS_AT_ONCE = 65_536


def _name(option: str, name: Any) -> Any:
    if not isinstance(name, str | int):
        raise TypeError(f"{option} must be the name of one field, not {name!r:.60}")
    return name


def _names(columns: Any) -> list[Any]:
    listed = isinstance(columns, Iterable) and not isinstance(columns, str | bytes)
    names = [_name("each of columns", name) for name in (columns if listed else [columns])]
    if not names or len(set(names)) < len(names):
        raise ValueError(f"columns must name at least one field, and each once, not {names}")
    return names


def column(dataset: Any, name: Hashable, call: str = "column") -> Array:
    name = _name("stratify" if call == "split" else "name", name)
    return read_columns(Scan(dataset, call), [name])[name]


def to_pandas(dataset: Any, columns: Any) -> Any:
    names = None if columns is None else _names(columns)
    pandas, scan = extras.require("pandas", "pandas", "to_pandas"), Scan(dataset, "to_pandas")
    names = names or plain_fields(scan)
    found = read_columns(scan, names) if names else {}
    cells = {name: values if values.ndim == 1 else list(values) for name, values in found.items()}
    return pandas.DataFrame(cells, index=pandas.RangeIndex(scan.length))


def passing(dataset: Any, fn: Callable[[Any], Any], columns: Any) -> Listed:
    if arguments.is_async(arguments.function("fn", fn)):
        raise TypeError("filter takes a plain function, not an async one")
    names = None if columns is None else _names(columns)
    scan = Scan(dataset, "filter")
    kept = np.zeros(scan.length, bool)

    def judge(places: Iterable[int], some: Iterable[Any]) -> None:
        for place, sample in zip(places, some, strict=True):
            try:
                kept[place] = bool(fn(sample))
            except Exception as error:
                error.add_note(f"While filtering sample {place}, with columns={names}.")
                raise

    if names is None:
        for share in scan.shares():
            for part, some in samples(scan, share):
                judge(part.places.tolist(), some)
    else:
        arrays = read_columns(scan, names).values()
        for start in range(0, scan.length, _ROWS_AT_ONCE):
            stop = min(scan.length, start + _ROWS_AT_ONCE)
            rows = zip(*(as_values(array[start:stop]) for array in arrays), strict=True)
            judge(range(start, stop), (dict(zip(names, row, strict=True)) for row in rows))
    return Listed(np.flatnonzero(kept))


def _groups(values: Array, name: Hashable) -> Indices:
    """A number for each value, the same for equal ones. Missing values are one group."""
    if values.ndim == 1 and values.dtype != object:
        return np.unique(values, return_inverse=True)[1]
    numbers: dict[Any, int] = {}
    try:
        keys = (None if hash(value) and value != value else value for value in values)
        return np.array([numbers.setdefault(key, len(numbers)) for key in keys], np.int64)
    except TypeError:
        raise TypeError(
            f"stratify needs one value for each sample, such as a label, and {name!r} holds lists, "
            "dicts or arrays"
        ) from None


def stratified(dataset: Any, name: Hashable, shares: Sequence[Share]) -> list[Listed]:
    """The parts are as long as those of a plain split, and as shuffled.

    The samples are lined up by group, and each part takes evenly spaced ones of those that are
    left, so that groups too small to divide are shared out too.
    """
    values = column(dataset, name, "split")
    length = len(values)
    shuffled = Permutation(length, "split", shares[0].seed)(np.arange(length))
    groups = _groups(values, name)[shuffled]
    _, firsts, inverse = np.unique(groups, return_index=True, return_inverse=True)
    left, parts = firsts[inverse].argsort(kind="stable"), []
    for share in shares:
        size = share.resolve(length).length
        taken = (2 * np.arange(size) + 1) * len(left) // max(1, 2 * size)
        parts.append(Listed(shuffled[np.sort(left[taken])]))
        left = np.delete(left, taken)
    return parts
