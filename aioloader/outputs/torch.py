"""Batches as torch tensors. This module imports torch, so it is imported only when needed."""

from typing import Any

import numpy as np
import torch

from aioloader.outputs.base import Output, map_leaves
from aioloader.sample import is_plain_array

_DTYPES = frozenset(map(np.dtype, "?bBhHiIlLqQefdFD"))
_NARROWER = {torch.float64: torch.float32, torch.complex128: torch.complex64}
MOVE_THEMSELVES = (torch.nn.utils.rnn.PackedSequence,)  # it is a tuple, but keeps a part on the CPU


def as_tensor(value: Any) -> Any:
    """A tensor over the same memory. What torch has no dtype for, such as text, stays as it is."""
    if not is_plain_array(value) or (dtype := value.dtype.newbyteorder("=")) not in _DTYPES:
        return value
    array = np.asarray(value, dtype).view(dtype.str)  # torch knows uint64, but not as ulonglong
    odd_strides = any(stride < 0 or stride % dtype.itemsize for stride in array.strides)
    if odd_strides or not (array.flags.writeable and array.flags.aligned):
        array = array.copy()
    return torch.from_numpy(array)


class TorchOutput(Output):
    def __init__(self, device: Any = None) -> None:
        self._device = device
        self._narrows = device is not None and _lacks_float64(device)

    def convert(self, batch: Any) -> Any:
        return map_leaves(batch, as_tensor)

    def receive(self, converted: Any) -> Any:
        if self._device is None:
            return converted
        return map_leaves(converted, self._moved, MOVE_THEMSELVES)

    def _moved(self, value: Any) -> Any:
        """Graph batches and the like move themselves."""
        if self._narrows and torch.is_tensor(value):
            value = value.to(_NARROWER.get(value.dtype, value.dtype))
        return value.to(self._device) if callable(getattr(value, "to", None)) else value


def _lacks_float64(device: Any) -> bool:
    """As Apple's "mps" does. A CUDA device isn't asked, since that would make a context on it."""
    if torch.device(device).type in ("cpu", "cuda"):
        return False
    try:
        torch.ones(1, dtype=torch.float64, device=device)
    except (TypeError, RuntimeError):
        return True
    return False
