"""h5py's and Zarr's arrays as columns, whose rows stay on disk until they are asked for."""

import os
import sys
from typing import Any

import numpy as np

from aioloader.errors import StorageError
from aioloader.sample import Indices


def is_stored(values: object) -> bool:
    # Nothing can be one of their arrays before they are imported.
    kinds = (("h5py", "Dataset"), ("zarr", "Array"))
    return any(isinstance(values, getattr(sys.modules.get(m), name, ())) for m, name in kinds)


class StoredColumn:
    """Indexing it blocks, and gives what NumPy would for one index or an array of them."""

    def __init__(self, array: Any) -> None:
        self._array = array
        self.shape: tuple[int, ...] = tuple(array.shape or ())
        self.dtype, self.ndim = np.dtype(array.dtype), len(self.shape)

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, index: int | Indices) -> Any:
        array = self._open_array()
        if not isinstance(index, np.ndarray):
            return array[index : index + 1][0]
        distinct, places = np.unique(index, return_inverse=True)  # h5py takes no others
        first, end = int(distinct[0]), int(distinct[-1]) + 1
        if end - first == len(distinct):
            return array[first:end][places]
        return getattr(array, "oindex", array)[distinct][places]

    def _open_array(self) -> Any:
        if not getattr(getattr(self._array, "id", None), "valid", True):
            raise StorageError(
                "the HDF5 file of a TensorDataset has been closed. Keep it open, or give "
                "array[:], which reads all of it into memory"
            )
        return self._array

    def __reduce__(self) -> tuple[Any, ...]:
        """h5py's objects can't be pickled, so a copy opens the file again where it can."""
        if hasattr(array := self._open_array(), "oindex"):
            return StoredColumn, (array,)
        file = array.file
        if file.mode == "r" and file.driver in ("sec2", "windows") and array.name:
            return _reopened, (os.path.abspath(file.filename), array.name)
        return np.asarray, (array[:],)


def _reopened(path: str, name: str) -> StoredColumn:
    import h5py

    return StoredColumn(h5py.File(path, "r")[name])
