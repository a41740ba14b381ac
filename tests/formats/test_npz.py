"""`.npz` files, against `np.load`."""

import io
import zipfile

import numpy as np
import pytest

import aioloader as al
from tests.files import comparable, npy_bytes, npz_bytes, read, refused
from tests.support import write_files

both = pytest.mark.parametrize("save", [np.savez, np.savez_compressed])


@both
def test_arrays_equal_numpys_locally_and_over_http(save, put, serve):
    random = np.random.default_rng(0)
    data = npz_bytes(
        save,
        image=random.integers(0, 256, (5, 2, 3), np.uint8),
        fortran=np.asfortranarray(random.random((5, 3, 2))),
        big_endian=np.arange(5, dtype=">i2"),
        name=np.array(["a", "é", "", "long", "e"]),
        version=3,
    )
    with np.load(io.BytesIO(data)) as arrays:
        names = arrays.files[:-1]
        expected = comparable([{name: arrays[name][n] for name in names} for n in range(5)])
    assert read(put("a.npz", data)) == read(serve({"a.npz": data}).urls) == expected


@both
def test_blocks_of_a_large_array_line_up(save, put):
    x = np.arange(700_000, dtype=np.float32).reshape(-1, 7)
    dataset = al.load(put("a.npz", npz_bytes(save, x=x, y=np.arange(len(x)))), label="y")
    [batch] = dataset.batch(len(x), shuffle=True)
    assert (batch["features"] == x[batch["label"]]).all()


def test_arrays_of_other_lengths_and_pickles_must_be_left_out(put):
    arrays = {"x_train": np.eye(2), "y_train": [4, 5], "y_test": [6]}
    refused(put("a.npz", npz_bytes(**arrays)), r"different lengths.*y_test.*columns=")
    path = put("a.npz", npz_bytes(**arrays, notes=np.array([{}, {}]), version=3))
    refused(path, r'"notes".*pickle')
    refused(path, "single value", columns=["version"])
    expected = [{"features": [1, 0], "label": 4}, {"features": [0, 1], "label": 5}]
    assert read(path, features=["x_train"], label="y_train") == expected


def test_a_stored_array_is_read_by_range(serve):
    server = serve({"a.npz": npz_bytes(x=np.arange(2_000_000))})
    assert al.load(server.urls)[1_500_000] == {"x": 1_500_000}
    assert server.sent < 1_200_000


@both
def test_a_changed_value_fails_the_checksum(save, put):
    data = bytearray(npz_bytes(save, x=np.random.default_rng(0).random(9000)))
    data[len(data) // 2] ^= 1
    refused(put("a.npz", bytes(data)), r"a\.npz is truncated or damaged")


def test_unpacking_is_bounded(put):
    def zipped(data, method):
        with zipfile.ZipFile(file := io.BytesIO(), "w", method) as archive:
            archive.writestr("x.npy", data)
        return put("a.npz", file.getvalue())

    refused(zipped(npy_bytes(np.ones(3)) + bytes(10**6), zipfile.ZIP_DEFLATED), "more follows")
    refused(zipped(npy_bytes(np.ones(3)), zipfile.ZIP_BZIP2), r"np\.savez")
    for array in (np.zeros((1, 10**5)), np.zeros((10**4, 10), order="F")):
        refused(zipped(npy_bytes(array), zipfile.ZIP_DEFLATED), "block_memory", block_memory="99kB")


def test_a_npz_beside_other_data_is_not_the_data(tmp_path):
    write_files(tmp_path, {"train.csv": b"n\n1\n", "stats.npz": npz_bytes(mean=[0.5])})
    assert read(tmp_path) == [{"n": 1}]
