"""cloudpickle, but for the things that it would get wrong here."""

import functools
import io
import pickle
import sys
import traceback
import types
import weakref
from collections.abc import Callable, Iterable
from typing import Any

import cloudpickle

from aioloader.errors import describe
from aioloader.runtime.seeding import is_generator

_SMALLEST_APART = 32 * 1024
_CACHED_FUNCTION = type(functools.cache(len))

_sent_classes: "weakref.WeakValueDictionary[int, type]" = weakref.WeakValueDictionary()
"""In the loader's process, the classes that went by value, by their ids."""
_received_classes: "weakref.WeakKeyDictionary[type, int]" = weakref.WeakKeyDictionary()
"""In a worker, its copies of those, with the ids of the originals."""


def dumps(value: Any, in_worker: bool, keep: Callable[[Any], bool] | None = None) -> bytes:
    """`keep` says whether an array's bytes go into the pickle."""
    pickler = _Pickler(file := io.BytesIO(), protocol=5, buffer_callback=keep)
    pickler.in_worker, pickler.classes, pickler.generators, pickler.modules = in_worker, [], [], []
    # The lists fill while the value is being pickled.
    pickler.dump((value, pickler.classes, pickler.generators, pickler.modules))
    return file.getvalue()


def loads(pickled: Any, buffers: Iterable[memoryview] = ()) -> Any:
    return _loaded(pickled, buffers)[0]


def loads_with_generators(pickled: Any) -> tuple[Any, list[Any]]:
    """Also gives the random generators within the value and at the top of its code's modules,
    whose copies in the workers would all draw alike."""
    value, generators, modules = _loaded(pickled, ())
    for module in filter(None, map(sys.modules.get, sorted(set(modules)))):
        generators += filter(is_generator, list(vars(module).values()))
    return value, generators


def _loaded(pickled: Any, buffers: Iterable[memoryview]) -> tuple[Any, list[Any], list[str]]:
    value, classes, generators, modules = pickle.loads(pickled, buffers=buffers)
    _received_classes.update(classes)
    return value, generators, modules


def portable(error: Exception) -> Exception:
    """Pickling drops a traceback, and fails for an error whose constructor is unusual."""
    trace = "".join(traceback.format_exception(error)).rstrip()
    try:
        copied: Exception = cloudpickle.loads(cloudpickle.dumps(error))
        error = copied if str(copied) == str(error) else RuntimeError(describe(error))
    except Exception:
        error = RuntimeError(describe(error))
    error.add_note(f"In the worker process:\n{trace}")
    return error


def pack(value: Any, in_worker: bool) -> list[memoryview]:
    """Its pickle, and then its large arrays, which are not copied."""
    arrays: list[memoryview] = []

    def keep(array: pickle.PickleBuffer) -> bool:
        if not (small := array.raw().nbytes < _SMALLEST_APART):
            arrays.append(array.raw())
        return small

    return [memoryview(dumps(value, in_worker, keep)), *arrays]


def unpack(parts: list[memoryview]) -> Any:
    return loads(parts[0], parts[1:])


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    in_worker: bool
    classes: list[tuple[type, int]]
    generators: list[Any]
    modules: list[str]

    def reducer_override(self, value: Any) -> Any:
        if not self.in_worker and is_generator(value):
            self.generators.append(value)
        elif not self.in_worker and isinstance(value, type | types.FunctionType):
            self.modules.append(str(value.__module__))
        torch = sys.modules.get("torch")
        if isinstance(value, getattr(torch, "Tensor", ())):
            return _tensor_alone(value, torch)
        if type(value) is _CACHED_FUNCTION and value.__module__ == "__main__":  # it goes by name
            return _cached, (value.__wrapped__, value.cache_parameters())
        if not isinstance(value, type):
            return super().reducer_override(value)
        # A copy that went back by value would replace the methods of the user's own class.
        if value in _received_classes:
            return _sent_class, (_received_classes[value],)
        reduced = super().reducer_override(value)
        if reduced is not NotImplemented and not self.in_worker:
            _sent_classes[id(value)] = value
            self.classes.append((value, id(value)))
        return reduced


def _sent_class(number: int) -> type:
    return _sent_classes[number]


def _cached(function: Callable[..., Any], options: dict[str, Any]) -> Any:
    return functools.lru_cache(**options)(function)


def _tensor_alone(tensor: Any, torch: Any) -> Any:
    """torch pickles all of the storage that a tensor views, which may be a whole dataset."""
    if tensor.layout != torch.strided or tensor.untyped_storage().nbytes() <= tensor.nbytes:
        return NotImplemented
    return tensor.detach().clone().__reduce_ex__(5)
