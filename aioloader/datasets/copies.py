"""Copies of samples that share nothing, and what it costs to keep one.

A cache's entry outlives its source, so it must own everything: read-only arrays, which may map a
whole file, and objects of any class. `transforms.copying` leaves both shared, on purpose.
"""

import copy
import gc
import sys
import types
from collections.abc import Iterator
from typing import Any

import numpy as np

from aioloader.sample import Audio, Encoded, is_array_like, measure
from aioloader.storage.files import Files
from aioloader.transforms.copying import IMMUTABLE

_SMALLEST_CHARGE = 256  # keeping an entry costs about this much, however little it holds
_FREE_OVERHEAD = 512  # so that a sample of a few large values counts as just their bytes
_SHARED = (type, types.ModuleType, types.FunctionType, types.BuiltinFunctionType, Files)


def private_copy(value: Any, copies: dict[int, Any] | None = None) -> Any:
    """As `copy.deepcopy`, which is slow for what samples are usually made of."""
    kind, copies = type(value), {} if copies is None else copies
    if kind in IMMUTABLE or isinstance(value, np.number):
        return value
    if id(value) in copies:
        return copies[id(value)]
    made: Any
    if kind is dict:
        made = {key: private_copy(part, copies) for key, part in value.items()}
    elif kind in (list, tuple):
        plain = IMMUTABLE.issuperset(map(type, value))
        made = kind(value if plain else (private_copy(part, copies) for part in value))
    elif kind is np.ndarray and not value.dtype.hasobject:
        made = value.copy()
    elif kind is Audio:
        made = Audio(private_copy(value.samples, copies), value.sample_rate)
    else:
        for part in _parts(value):  # torch would copy all the storage behind a slice
            if is_array_like(part) and hasattr(part, "detach") and id(part) not in copies:
                copies[id(part)] = part.detach().clone()
        made = copy.deepcopy(value, copies)
    copies[id(value)] = made
    return made


def charge_for(sample: Any) -> int:
    payload = overhead = 0
    for part in _parts(sample):
        if isinstance(part, str | bytes):
            payload, overhead = payload + len(part), overhead + sys.getsizeof(part) - len(part)
        elif is_array_like(part):
            payload, overhead = payload + measure(part)[0], overhead + 128
        elif not isinstance(part, Encoded):
            overhead += sys.getsizeof(part)
    return max(_SMALLEST_CHARGE, payload + max(0, overhead - _FREE_OVERHEAD))


def _parts(value: Any) -> Iterator[Any]:
    """Each object that it holds, once."""
    seen, waiting = set(), [value]
    while waiting:
        part = waiting.pop()
        if id(part) in seen or isinstance(part, _SHARED):
            continue
        seen.add(id(part))
        yield part
        if type(part) is dict:
            waiting += part.values()
        elif isinstance(part, np.ndarray) and part.dtype == object:
            waiting += part.ravel().tolist()
        elif not is_array_like(part):
            waiting += gc.get_referents(part)
