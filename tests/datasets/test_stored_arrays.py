"""h5py's and Zarr's arrays in a `TensorDataset`."""

import pickle

import numpy as np
import pytest

import aioloader as al
from tests.files import need

VALUES = np.arange(60, dtype=np.float32).reshape(20, 3)


@pytest.fixture(params=["h5py", "zarr"])
def create(request, tmp_path):
    library = need(request.param)
    if request.param == "zarr":
        yield library.create_group(tmp_path).create_array
    else:
        with library.File(tmp_path / "a.h5", "w") as file:
            yield file.create_dataset


def test_an_array_too_large_for_memory_stays_on_disk(create):
    array = create("x", shape=(10**12, 4), dtype="f4", chunks=(8, 4))
    dataset = al.TensorDataset(x=array)
    array[10**11] = 7
    assert (len(dataset), dataset[10**11]["x"].tolist()) == (10**12, [7] * 4)


@pytest.mark.parametrize("options", [{}, {"shuffle": True}, {"timeout": 60}])
def test_batches_are_those_of_the_same_values_in_memory(create, options):
    stored = al.TensorDataset(create("x", data=VALUES), create("y", data=np.arange(20)))
    order = [*range(20), 3, 3, 1]
    for dataset in (stored, pickle.loads(pickle.dumps(stored))):
        pair = dataset, al.TensorDataset(VALUES, np.arange(20))
        loaders = (each.subset(order).batch(6, seed=1, **options) for each in pair)
        for found, expected in zip(*loaders, strict=True):
            for ours, theirs in zip(found, expected, strict=True):
                np.testing.assert_array_equal(ours, theirs, strict=True)


def test_a_pickle_names_the_hdf5_file_and_a_closed_file_says_so(tmp_path):
    h5py = need("h5py")
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["x"] = np.arange(10_000)
    with h5py.File(tmp_path / "a.h5") as file:
        dataset = al.TensorDataset(x=file["x"])
        pickled = pickle.dumps(dataset)
    assert len(pickled) < 2000
    assert pickle.loads(pickled)[9999] == {"x": 9999}
    with pytest.raises(al.StorageError, match="closed"):
        dataset[0]
