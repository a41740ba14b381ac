"""NumPy files, tokens and HDF5."""

import struct

import numpy as np
import pytest

import aioloader as al
from tests.files import column, comparable, hdf5_bytes, need, npy_bytes, read, refused

GRID = np.arange(60).reshape(5, 4, 3)


@pytest.mark.parametrize(
    "stored", [GRID, np.asfortranarray(GRID), GRID.astype(">i2"), GRID[:, 0, 0]]
)
@pytest.mark.parametrize("remote", [False, True])
def test_rows_come_in_native_order_and_are_copies(stored, remote, put, serve):
    data = npy_bytes(stored)
    source = serve({"a.npy": data}).urls if remote else put("a.npy", data)
    assert read(source) == [{"features": row} for row in stored.tolist()]
    [batch] = al.load(source).batch(5, sampler=[4, 0, 0])
    values = batch["features"]
    assert values.tolist() == stored[[4, 0, 0]].tolist()
    assert (values.dtype.isnative, values.flags.writeable, values.flags.c_contiguous) == (True,) * 3


def test_an_array_larger_than_memory_is_mapped(tmp_path):
    array = np.lib.format.open_memmap(tmp_path / "a.npy", "w+", np.float32, (10**8, 1024))
    array[-1] = 7
    array.flush()
    dataset = al.load(tmp_path / "a.npy")
    assert (len(dataset), dataset[-1]["features"].sum()) == (10**8, 7168)
    assert next(iter(dataset.batch(8, shuffle=True)))["features"].shape == (8, 1024)
    (tmp_path / "a.npy").unlink()


def test_structured_arrays_have_fields_and_objects_are_never_unpickled(put):
    rows = np.array([(1, 2.5, "é")], [("a", "i4"), ("b", "f4"), ("c", "U3")])
    path = put("a.npy", npy_bytes(rows))
    assert read(path) == [{"a": 1, "b": 2.5, "c": "é"}]
    assert read(path, features=["b", "a"], label="c") == [{"features": [2.5, 1], "label": "é"}]
    refused(put("b.npy", npy_bytes(np.array([{}], object))), "pickle")
    refused(put("b.npy", npy_bytes(GRID) * 2), "more follows")


def test_token_ids_are_exact_or_an_error(put):
    ids = [65535, 65536, 128000, 0, 9]
    raw = put("a.bin", np.array(ids, "<u4").tobytes())
    expected = [{"input_ids": [65535, 65536]}, {"input_ids": [128000, 0]}]
    assert read(raw, sequence_length=2, dtype="uint32") == expected
    npy = put("a.npy", npy_bytes(np.array(ids, np.int32)))
    assert read(npy, sequence_length=2) == expected
    assert next(iter(al.TokenDataset(raw, 2, np.uint32).batch(2)))["input_ids"].dtype == np.int64
    with pytest.raises(ValueError, match="dtype"):
        len(al.TokenDataset(raw, 2))
    refused(raw, "sample 0: it holds the token -1", sequence_length=2, dtype="int16")
    refused(raw, "cut short within a token", sequence_length=2, dtype="uint64")
    refused(npy, "holds int32, and dtype is uint16", sequence_length=2, dtype="uint16")


def test_hdf5_datasets_are_fields_and_strings_are_text(put, serve):
    h5py = need("h5py")
    data = hdf5_bytes(
        {
            "x": GRID[:2].astype(">f4"),
            "meta/name": np.array(["café", ""], h5py.string_dtype()),
            "meta/fixed": np.array(["café".encode(), b"\xff"]),
            "scalar": 3,
        }
    )
    for source in (put("a.h5", data), serve({"a.h5": data}).urls):
        assert read(source) == [
            {"meta/fixed": "café", "meta/name": "café", "x": GRID[0].tolist()},
            {"meta/fixed": b"\xff", "meta/name": "", "x": GRID[1].tolist()},
        ]
        assert column(al.load(source).batch(3, sampler=[1, 0, 1]), "meta/name") == ["", "café", ""]


def test_a_virtual_dataset_without_its_source_is_an_error_not_zeros(put, tmp_path):
    h5py, source = need("h5py"), put("source.hdf", hdf5_bytes({"x": [1, 2]}))
    layout = h5py.VirtualLayout((2,), int)
    layout[:] = h5py.VirtualSource("source.hdf", "x", (2,))
    with h5py.File(tmp_path / "a.h5", "w") as root:
        root.create_virtual_dataset("x", layout)
        root["linked"] = h5py.ExternalLink("source.hdf", "x")
    assert read(tmp_path / "a.h5") == [{"x": 1, "linked": 1}, {"x": 2, "linked": 2}]
    source.unlink()
    refused(tmp_path / "a.h5", r"source\.hdf is missing", columns=["x"])


def test_remote_hdf5_is_read_by_range_and_about_once(serve):
    values = np.random.default_rng(0).integers(0, 256, (2, 3000, 2000), np.uint8)
    datasets = {"x": values[0], "unused": values[1]}
    server = serve({"a.h5": hdf5_bytes(datasets, chunks=(50, 2000), compression="gzip")})
    dataset = al.load(server.urls, columns=["x"], storage_options={"hedge": False})
    found = np.concatenate([batch["x"] for batch in dataset.batch(100, shuffle=True)])
    assert sorted(map(bytes, found)) == sorted(map(bytes, values[0]))
    assert server.sent < 1.3 * values[0].nbytes


def test_real_hdf5_files_equal_h5pys_own_reading(data):
    h5py = need("h5py")
    cats = data / "hdf5/catvnoncat/train_catvnoncat.h5"
    refused(cats, '"list_classes" has 2, "train_set_x" has 209, "train_set_y" has 209')
    assert al.load(cats, columns=["train_set_x", "train_set_y"])[208]["train_set_x"].shape == (
        64,
        64,
        3,
    )
    checked = 0
    for path in (data / "hdf5").rglob("*.h5"):
        with h5py.File(path) as root:
            root.visit((names := []).append)
            for name in (name for name in names if isinstance(root[name], h5py.Dataset)):
                stored = root[name].asstr() if root[name].dtype.kind in "OS" else root[name]
                found = column(al.load(path, columns=[name]).batch(64), name)
                assert found == comparable(stored[:])
                checked += 1
    assert checked == 26


def tokens(source, **options):
    return [n for row in read(source, sequence_length=4, **options) for n in row["input_ids"]]


@pytest.mark.parametrize("documents", [[0, 2], None], ids=["megatron", "fairseq"])
def test_an_index_beside_tokens_gives_their_dtype_and_their_end(documents, put, serve):
    data = np.arange(1, 17, dtype="<i4").tobytes()
    index = b"MMIDIDX\0\0" + struct.pack("<QBQ", 1, 4, 2) + struct.pack("<Q", 2) * bool(documents)
    index += struct.pack("<2i2q", 10, 6, 0, 40) + np.array(documents or [], "<i8").tobytes()
    path, _ = put("a.bin", data), put("a.idx", index)
    url = serve({"a.bin": data, "a.idx": index}).urls[0]
    assert tokens(path) == tokens(url) == tokens(path, dtype="int32") == list(range(1, 17))
    refused(path, r"holds int32, and dtype is uint16.*a\.idx", sequence_length=4, dtype="uint16")
    assert tokens(path, dtype="uint16", offset=0)[:4] == [1, 0, 2, 0]
    refused(put("a.bin", data[:-16]), r"truncated.*a\.idx at 64", sequence_length=4)
    assert tokens(serve({"b.bin": data}).urls, dtype="int32") == list(range(1, 17))


@pytest.mark.parametrize(
    ("magic", "version", "dtype"), [(20240520, 1, "<u2"), (20240801, 7, "<u4")]
)
def test_the_header_of_llm_c_is_no_tokens(magic, version, dtype, put):
    data = struct.pack("<3i1012x", magic, version, 8) + np.arange(100, 108, dtype=dtype).tobytes()
    path = put("a.bin", data)
    assert tokens(path) == tokens(path, dtype=dtype) == list(range(100, 108))
    assert tokens(path, dtype=dtype, offset=1024) == list(range(100, 108))
    refused(path, "and dtype is int64", sequence_length=4, dtype="int64")
    refused(put("a.bin", data[:-4]), "truncated", sequence_length=4)


def test_plain_tokens_may_be_named_npy(put):
    path = put("part-0.npy", np.arange(8, dtype="<u2").tobytes())
    assert tokens(path, dtype="uint16") == list(range(8))
    refused(path, "not NumPy's.*dtype=", sequence_length=4)
    refused(put("cut.npy", npy_bytes(GRID)[:4]), "cut short", sequence_length=1, dtype="uint16")


@pytest.mark.parametrize(
    ("stored", "taken", "message"),
    [
        ({"other": [1, 2, 3, 4]}, ..., 'has no dataset "x"'),
        ({"x": [1, 2]}, ..., r"than its \(2,\)"),
        ({"x": [1, 2]}, slice(1, 4), r"than its \(2,\)"),
    ],
)
def test_a_virtual_dataset_whose_source_lacks_the_data_is_an_error(stored, taken, message, put):
    h5py, folder = need("h5py"), put("source.hdf", hdf5_bytes(stored)).parent
    for name, source in (("a.h5", "source.hdf"), ("b.h5", "a.h5")):
        layout = h5py.VirtualLayout((4,), int)
        layout[taken] = h5py.VirtualSource(source, "x", (4,))[taken]
        with h5py.File(folder / name, "w") as root:
            root.create_virtual_dataset("x", layout)
        refused(folder / name, f"virtual dataset.*{message}")
    put("source.hdf", hdf5_bytes({"x": [1, 2, 3, 4]}))
    assert [row["x"] for row in read(folder / "b.h5")][1:] == [2, 3, 4]


@pytest.mark.parametrize(
    ("shape", "chunks", "message"),
    [
        ((10**6, 224, 224, 3), True, r"Rechunk .*chunks=\(6, 224, 224, 3\).*x:CHUNK=6x224x224x3"),
        ((10**5, 224, 224, 3), True, "unpacks 449 MiB. Rechunk"),
        ((4, 80_000, 80_000), (1, 1000, 1000), "one row takes 6,104 MiB"),
        ((4, 80_000, 80_000), None, "one row takes 6,104 MiB"),
    ],
)
def test_hdf5_that_no_limit_could_hold_is_refused_by_its_metadata(shape, chunks, message, tmp_path):
    with need("h5py").File(path := tmp_path / "a.h5", "w") as root:
        root.create_dataset("x", shape, "u1", chunks=chunks, compression=chunks and "gzip")
        root["y"] = [1, 2]
    refused(path, f"{message}.*block_memory=", columns=["x"])
    assert len(al.load(path, columns=["x"], block_memory="19GiB")) == shape[0]
    assert read(path, columns=["y"]) == [{"y": 1}, {"y": 2}]
