"""Any library's tensor as a NumPy array, without importing that library."""

from typing import Any

import numpy as np

from aioloader.sample import Array


def is_tensor(value: Any) -> bool:
    return hasattr(value, "shape") and hasattr(value, "dtype")


def to_numpy(value: Any) -> Array:
    if hasattr(value, "detach"):
        value = value.detach().cpu()
        value = (value.float() if value.is_floating_point() else value).numpy()  # as for bfloat16
    array = np.asarray(value)
    return array.astype(np.float32) if "float" in array.dtype.name else array
