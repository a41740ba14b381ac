"""Collation of samples that differ in length."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from numbers import Number
from typing import Any

import numpy as np

from aioloader import arguments
from aioloader.collate.default import (
    Collator,
    MismatchError,
    as_array,
    columns_of,
    require_one_dtype,
    require_one_rate,
)
from aioloader.sample import Array, Audio, is_array_like

_SMALL_BYTES = 128 * 1024


class PadCollate:
    """A `collate_fn` for dicts that pads arrays, lists of numbers and `Audio` at their ends.

    Each such field gains `<field>_lengths`: the sizes along the first axis or, for `Audio` and a
    field named "audio", the last, unless `axes` names another. That axis is rounded up to
    `multiple_of`, and any other grows to its largest size. `values` gives a field's padding, which
    is 0 otherwise.
    """

    def __init__(
        self,
        values: Mapping[Any, float] | None = None,
        multiple_of: int = 1,
        axes: Mapping[Any, int] | None = None,
    ) -> None:
        self.axes = {name: arguments.integer("an axis", n) for name, n in (axes or {}).items()}
        self.values: dict[Any, float] = dict({"labels": -100} if values is None else values)
        for name, value in self.values.items():
            arguments.number(f"the padding of {name!r}", value)
        self.multiple_of = arguments.integer("multiple_of", multiple_of, minimum=1)

    def __call__(self, samples: Iterable[Mapping[Any, Any]]) -> dict[Any, Any]:
        samples = list(samples)
        if not all(issubclass(kind, Mapping) for kind in set(map(type, samples))):
            raise TypeError(
                "PadCollate needs dict samples, to add <field>_lengths to: see al.Rename"
            )
        columns = columns_of(samples, ())
        batch: dict[Any, Any] = {}
        for name, values in columns.items():
            if all(isinstance(value, Audio) for value in values):
                require_one_rate(values, (name,))
                padded, lengths = self._pad(name, [clip.samples for clip in values], axis=-1)
                batch[name] = Audio(padded, values[0].sample_rate)
            elif all(map(_is_sequence, values)):
                axis = self.axes.get(name, -1 if name == "audio" else 0)
                batch[name], lengths = self._pad(name, _as_arrays(values), axis)
            else:
                batch[name] = Collator().collate(values, (name,))
                continue
            if f"{name}_lengths" in columns:
                raise ValueError(f'PadCollate would overwrite the field "{name}_lengths"')
            batch[f"{name}_lengths"] = lengths
        return batch

    def _pad(self, name: Hashable, arrays: Sequence[Array], axis: int) -> tuple[Array, Array]:
        require_one_dtype(arrays, (name,))
        for place, array in enumerate(arrays):
            if array.ndim != arrays[0].ndim:
                shapes = (arrays[0].shape, array.shape)
                raise MismatchError(f'field "{name}" has shape', shapes, place)
        sizes = np.array([array.shape for array in arrays], np.int64)
        shape = sizes.max(axis=0)
        if not -len(shape) <= axis < len(shape):
            raise ValueError(f'field "{name}" has no axis {axis}: its shape is {arrays[0].shape}')
        # The first axis of an image, or of a one-hot label, is no sequence.
        soft_label = name == "label" and arrays[0].dtype.kind == "f"
        if name in self.axes or not (name == "image" or soft_label):
            shape[axis] += -shape[axis] % self.multiple_of
        filler = np.empty(shape, arrays[0].dtype)
        try:
            filler.fill(self.values.get(name, 0))
        except OverflowError:
            raise ValueError(
                f'field "{name}" is {filler.dtype}, too narrow for the padding {self.values[name]}'
            ) from None
        padded = _joined_as_bytes(arrays, filler, axis)
        if padded is None:
            padded = np.broadcast_to(filler, (len(arrays), *shape)).copy()
            for row, array in zip(padded, arrays, strict=True):
                row[tuple(map(slice, array.shape))] = array
        return padded, sizes[:, axis].copy()


def _joined_as_bytes(arrays: Sequence[Array], filler: Array, axis: int) -> Array | None:
    """For small arrays whose padding follows them in memory. NumPy would give up the GIL for each
    of them, which costs more than the copy."""
    if filler.dtype.kind not in "biuf" or not 0 < filler.nbytes <= _SMALL_BYTES:
        return None
    blank, pieces = filler.swapaxes(0, axis).copy(), list[Any]()
    for array in arrays:
        turned = array.swapaxes(0, axis)
        if turned.shape[1:] != blank.shape[1:] or not turned.flags.c_contiguous:
            return None
        pieces += turned, blank[len(turned) :]
    joined = np.frombuffer(bytearray().join(pieces), filler.dtype).reshape(-1, *blank.shape)
    return np.ascontiguousarray(joined.swapaxes(1, 1 + axis % filler.ndim))


def _is_sequence(value: Any) -> bool:
    if type(value) is np.ndarray:
        return value.ndim > 0
    if isinstance(value, list):
        return all(isinstance(entry, Number) for entry in value)
    return is_array_like(value) and np.ndim(value) > 0


def _as_arrays(values: Sequence[Any]) -> list[Array]:
    if all(isinstance(value, list) for value in values):
        entries = [entry for value in values for entry in value]
        joined = Collator().collate(entries) if entries else np.empty(0, np.int64)
        return np.split(joined, np.cumsum([len(value) for value in values])[:-1])
    return [value if type(value) is np.ndarray else as_array(value) for value in values]
