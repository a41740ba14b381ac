"""cloudpickle, but for three things that it would get wrong here."""

import functools
import io
import pickle
import sys
import weakref
from collections.abc import Callable
from typing import Any

import cloudpickle

_SMALLEST_APART = 32 * 1024
_CACHED_FUNCTION = type(functools.cache(len))

_from_parent: "weakref.WeakSet[type]" = weakref.WeakSet()
"""In a worker, the classes that arrived by value."""


def dumps(value: Any, in_worker: bool, keep: Callable[[Any], bool] | None = None) -> bytes:
    """`keep` says whether an array's bytes go into the pickle."""
    pickler = _Pickler(file := io.BytesIO(), protocol=5, buffer_callback=keep)
    pickler.in_worker = in_worker
    pickler.dump(value)
    return file.getvalue()


def pack(value: Any, in_worker: bool) -> list[memoryview]:
    """Its pickle, and then its large arrays, which are not copied."""
    arrays: list[memoryview] = []

    def keep(array: pickle.PickleBuffer) -> bool:
        if not (small := array.raw().nbytes < _SMALLEST_APART):
            arrays.append(array.raw())
        return small

    return [memoryview(dumps(value, in_worker, keep)), *arrays]


def unpack(parts: list[memoryview]) -> Any:
    return pickle.loads(parts[0], buffers=parts[1:])


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    in_worker = False

    def reducer_override(self, value: Any) -> Any:
        torch = sys.modules.get("torch")
        if isinstance(value, getattr(torch, "Tensor", ())):
            return _tensor_alone(value, torch)
        if type(value) is _CACHED_FUNCTION and value.__module__ == "__main__":  # it goes by name
            return _cached, (value.__wrapped__, value.cache_parameters())
        reduced = super().reducer_override(value)
        if not (isinstance(value, type) and isinstance(reduced, tuple) and len(reduced) == 6):
            return reduced
        # A class by value: a call that finds or makes it, and then its attributes. On the way back,
        # those would replace the methods of the user's own class with copies.
        find, arguments, attributes, _, _, fill = reduced
        if self.in_worker:
            return (find, arguments) if value in _from_parent else reduced
        return find, arguments, (fill, attributes), None, None, _fill_and_note


def _fill_and_note(kind: type, state: tuple[Callable[[type, Any], object], Any]) -> None:
    fill, attributes = state
    fill(kind, attributes)
    _from_parent.add(kind)


def _cached(function: Callable[..., Any], options: dict[str, Any]) -> Any:
    return functools.lru_cache(**options)(function)


def _tensor_alone(tensor: Any, torch: Any) -> Any:
    """torch pickles all of the storage that a tensor views, which may be a whole dataset."""
    if tensor.layout != torch.strided or tensor.untyped_storage().nbytes() <= tensor.nbytes:
        return NotImplemented
    return tensor.detach().clone().__reduce_ex__(5)
