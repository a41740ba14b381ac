"""What each kind of dataset can say of itself at no cost.

These are functions and not methods, so that they take no name from users' subclasses.
"""

import dis
import functools
import inspect
from typing import Any

import numpy as np

from aioloader.datasets import guards
from aioloader.datasets.adapter import Indexable
from aioloader.datasets.base import Cached, Dataset, View
from aioloader.datasets.concat import Concatenation
from aioloader.datasets.selections import Listed, Selection, Share, Slice
from aioloader.datasets.subclassing import is_ours
from aioloader.datasets.synthetic.dataset import Synthetic
from aioloader.datasets.tensor import ArrayDataset, columns_by_name
from aioloader.display.outline import Outline, value_text

_CONTAINERS = (list, tuple, range, dict, np.ndarray, np.memmap)


def outline_of(dataset: Any) -> Outline:
    try:
        outline = known_of(dataset)
        if not is_ours(type(dataset)):
            outline = _as_subclassed(dataset, outline)
        return outline._replace(classes=_stored_names(dataset, "classes") or outline.classes)
    except Exception:  # half built, as in a debugger. Using the dataset will say what is wrong
        return Outline(type(dataset).__name__)


@functools.singledispatch
def known_of(dataset: Any) -> Outline:
    """A format registers its own. None may do I/O, wait, or call users' code."""
    return Outline(type(dataset).__name__)


def _as_subclassed(dataset: Dataset, inherited: Outline) -> Outline:
    kind, length, fields = type(dataset), inherited.length, _stored_names(dataset, "fields")
    if not is_ours(kind.__len__):
        is_ready = not kind._opens_itself or guards.is_open(dataset)
        length = _free_length(dataset) if is_ready else None
    if fields is None and is_ours(kind.get) and is_ours(kind.read):
        return inherited._replace(length=length)
    return inherited._replace(length=length, fields=fields)


def _stored_names(holder: Any, attribute: str) -> list[Any] | None:
    """Not if a property gives them, which may do anything."""
    names: Any = inspect.getattr_static(holder, attribute, None)
    return list(names) if type(names) in (list, tuple) else None


def _free_length(sized: Any) -> int | None:
    """A user's `__len__` may ask a database. So it is called only if it has no loop, and mentions
    nothing but `len` and attributes that hold plain numbers and containers."""
    if type(sized) in _CONTAINERS:
        return len(sized)
    code = getattr(type(sized).__len__, "__code__", None)
    if code is None or code.co_freevars:
        return None
    if any("BACKWARD" in instruction.opname for instruction in dis.get_instructions(code)):
        return None
    values = (inspect.getattr_static(sized, name, None) for name in code.co_names if name != "len")
    try:
        return len(sized) if all(type(value) in (int, *_CONTAINERS) for value in values) else None
    except Exception:
        return None


@known_of.register
def _of_indexable(dataset: Indexable) -> Outline:
    held = dataset._samples
    classes = _stored_names(held, "classes")
    return Outline("as_dataset", type(held).__name__, _free_length(held), classes=classes)


@known_of.register
def _of_arrays(dataset: ArrayDataset) -> Outline:
    columns = columns_by_name(dataset._columns)
    fields = [f"{name}: {array.dtype} {array.shape[1:]}" for name, array in columns.items()]
    if type(dataset) is ArrayDataset:
        return Outline("as_dataset", "ndarray", dataset._length, [fields[0].removeprefix("0: ")])
    return Outline(type(dataset).__name__, "", dataset._length, fields)


@known_of.register
def _of_synthetic(dataset: Synthetic) -> Outline:
    options = {**dataset._options, "seed": dataset._seed}
    given = [str(dataset._length), *(f"{name}={value_text(v)}" for name, v in options.items())]
    return Outline(f"synthetic.{dataset._name}", ", ".join(given), dataset._length)


@known_of.register
def _of_concatenation(dataset: Concatenation) -> Outline:
    parts = list(map(outline_of, dataset._parents))
    lengths = [part.length for part in parts if part.length is not None]
    return Outline("concat", "", sum(lengths) if len(lengths) == len(parts) else None, parts=parts)


@known_of.register
def _of_view(view: View) -> Outline:
    outline = outline_of(view._parents[0]).transformed(view._steps)
    if isinstance(view, Cached):
        return outline.then(f"cache({view._cache.max_bytes:_})")
    if view._selection is None:
        return outline
    step, length = _selected(view._selection, outline.length)
    return outline.then(step)._replace(length=length)


def _selected(selection: Selection, whole: int | None) -> tuple[str, int | None]:
    if isinstance(selection, Listed):
        return f"subset({len(selection._indices):,} indices)", len(selection._indices)
    length = None if whole is None else selection.resolve(whole).length
    if isinstance(selection, Share):
        start, stop, seed = selection
        return f"split({start:g} to {stop:g}, seed={seed})", length
    assert isinstance(selection, Slice)
    bounds = selection._part.start, selection._part.stop, selection._part.step
    written = ":".join("" if bound is None else str(bound) for bound in bounds)
    return f"slice({written.removesuffix(':')})", length
