"""Batches as torch tensors on a GPU, copied while the step before them runs."""

import functools
import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from aioloader.outputs.base import map_leaves
from aioloader.outputs.torch import MOVE_THEMSELVES, TorchOutput, as_tensor
from aioloader.runtime.buffers import Allocate
from aioloader.sample import Array
from aioloader.transforms.kernel import ScaledBytes


@dataclass(slots=True)
class _Shipment:
    batch: Any
    arrived: Any = None
    """An event on the side stream, once the copies have been started."""


class CudaOutput(TorchOutput):
    """torch's allocator keeps a pinned block out of use until the copies from it have ended. For
    that, they must be made from the tensor that it handed out, or from a view of that."""

    scales_bytes = True

    def allocator(self, pooled: Allocate) -> Allocate:
        return self._allocate

    def gpu_address(self) -> str | None:
        gpu = torch.cuda.get_device_properties(self._device)
        if not hasattr(gpu, "pci_bus_id"):  # older torch
            return None
        return f"{gpu.pci_domain_id:04x}:{gpu.pci_bus_id:02x}:{gpu.pci_device_id:02x}.0"

    def _pinned(self, count: int, dtype: Any) -> Any:
        with torch.cuda.device(self._device):  # or each rank would make a context on GPU 0
            return torch.empty(count, dtype=dtype, device="cpu", pin_memory=True)

    def _allocate(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
        size = math.prod(shape) * dtype.itemsize
        if not size or dtype.kind not in "biufc":
            return np.empty(shape, dtype)
        block: Array = self._pinned(size, torch.uint8).numpy()
        return block.view(dtype).reshape(shape)

    def convert(self, batch: Any) -> _Shipment:
        return _Shipment(map_leaves(batch, self._pin, MOVE_THEMSELVES))

    def _pin(self, value: Any) -> Any:
        tensor = as_tensor(value)
        if not (_is_dense(tensor) and tensor.is_cpu):
            return tensor
        if (block := _block_filled_by(value, tensor)) is not None:
            return block.view(tensor.dtype).view(tensor.shape)
        strides = torch.empty_like(tensor, device="meta").stride()  # keeps channels_last
        pinned = self._pinned(tensor.numel(), tensor.dtype).as_strided(tensor.shape, strides)
        return pinned.copy_(tensor)

    def send(self, converted: _Shipment) -> None:
        if converted.arrived is None:
            stream = _side_stream(self._device)
            with torch.cuda.stream(stream):
                whole = (ScaledBytes, *MOVE_THEMSELVES)
                converted.batch = map_leaves(converted.batch, self._copy, whole)
            converted.arrived = stream.record_event()

    def _copy(self, value: Any) -> Any:
        if isinstance(value, ScaledBytes):
            scale, offset = self._copy(value.scale), self._copy(value.offset)
            return self._copy(value.values).to(scale.dtype).mul_(scale).add_(offset)
        return value.to(self._device, non_blocking=True) if _is_dense(value) else value

    def receive(self, converted: _Shipment) -> Any:
        self.send(converted)
        stream = torch.cuda.current_stream(self._device)
        stream.wait_event(converted.arrived)

        def adopt(value: Any) -> Any:
            if not _is_dense(value):
                return self._moved(value)
            # Or, once freed, its memory could take the next copy while the step still reads it.
            value.record_stream(stream)
            return value

        return map_leaves(converted.batch, adopt, MOVE_THEMSELVES)


def _is_dense(value: Any) -> bool:
    """Anything else is moved on the consumer's own stream."""
    return bool(torch.is_tensor(value) and value.layout == torch.strided)


@functools.cache
def _side_stream(device: Any) -> Any:
    """One for all loaders, since torch pools a GPU's memory by stream."""
    return torch.cuda.Stream(device)


def _block_filled_by(array: Any, tensor: Any) -> Any:
    """The pinned block that `_allocate` made this array of, if it did."""
    block = array
    while isinstance(block, np.ndarray):
        block = block.base
    if block is array or not torch.is_tensor(block) or block.dtype != torch.uint8:
        return None
    same = (block.data_ptr(), block.shape) == (tensor.data_ptr(), (tensor.nbytes,))
    return block if same and tensor.is_contiguous() and block.is_pinned() else None
