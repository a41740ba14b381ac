"""Batches as JAX arrays. This module imports JAX, so it is imported only when needed."""

import contextlib
from typing import Any

import jax
import numpy as np

from aioloader.outputs.base import Output, map_leaves
from aioloader.runtime.buffers import Allocate, aligned_empty
from aioloader.sample import Array, Audio, Video, is_plain_array

with contextlib.suppress(ValueError):  # the user's program has done it
    jax.tree_util.register_dataclass(Audio, data_fields=["samples"], meta_fields=["sample_rate"])
with contextlib.suppress(ValueError):
    jax.tree_util.register_dataclass(Video, data_fields=["frames", "timestamps"], meta_fields=[])


class JaxOutput(Output):
    """The device is kept by its place, since JAX's own object can't be pickled."""

    def __init__(self, platform: str | None = None, index: int = 0) -> None:
        self._platform, self._index = platform, index

    def allocator(self, pooled: Allocate) -> Allocate:
        """JAX shares only memory that is aligned, which small arrays need not be."""

        def allocate(shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
            array = pooled(shape, dtype)
            shareable = dtype.kind not in "biufc" or not array.ctypes.data % 64
            return array if shareable else aligned_empty(shape, dtype)

        return allocate

    def convert(self, batch: Any) -> Any:
        return map_leaves(batch, self._put)

    def _put(self, value: Any) -> Any:
        if not is_plain_array(value) or not _is_numeric(value.dtype):
            return value
        array = np.asarray(value, None if value.dtype.isnative else value.dtype.newbyteorder())
        _require_fit(array, jax.dtypes.canonicalize_dtype(array.dtype))
        device = self._platform and jax.local_devices(backend=self._platform)[self._index]
        return jax.device_put(array, device)


def _is_numeric(dtype: np.dtype[Any]) -> bool:
    return dtype.kind in "biufc" or jax.dtypes.issubdtype(dtype, np.floating)  # as bfloat16 is


def _require_fit(array: Array, dtype: np.dtype[Any]) -> None:
    """JAX would wrap them round without a word."""
    if dtype.kind in "iu" and dtype != array.dtype and array.size:
        for extreme in (array.min(), array.max()):
            if not np.iinfo(dtype).min <= extreme <= np.iinfo(dtype).max:
                raise ValueError(
                    f"{extreme} doesn't fit in JAX's {dtype}. Set JAX_ENABLE_X64=1, or drop the "
                    "field with al.Select"
                )
