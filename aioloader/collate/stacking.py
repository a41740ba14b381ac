"""Copying samples' arrays into a batch."""

from collections.abc import Sequence

import numpy as np

from aioloader.sample import Array


def stack_into(batch: Array, arrays: Sequence[Array]) -> Array:
    """Like `numpy.stack(out=batch)`, without its Python code for each array."""
    if batch.ndim == 1:
        batch[:] = arrays
    elif batch.size:
        np.concatenate(arrays, out=batch.reshape(-1, *batch.shape[2:]), casting="unsafe")
    return batch
