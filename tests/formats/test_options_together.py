"""Where conversions, exploring and the formats meet."""

import gc
import os

import numpy as np
import psutil
import pytest

import aioloader as al
from tests.files import need, parquet_bytes
from tests.support import encode, picture


def test_zarr_takes_conversions(tmp_path):
    group = need("zarr").open_group(path := str(tmp_path / "a.zarr"), mode="w")
    group["x"], group["y"] = np.array([1.0, np.nan]), np.array([7, 5])
    dataset = al.load(path, label="y", classes="auto", fill=0)
    [batch] = dataset.batch(2)
    assert (batch["features"].tolist(), batch["label"].tolist()) == ([[1], [0]], [1, 0])
    assert dataset.column("label").tolist() == [1, 0]


@pytest.mark.parametrize("view", [lambda d: d.transform(al.Select("k")), lambda d: d.windows(2)])
def test_views_that_number_a_column_differently_are_not_joined(view, put):
    path = put("a.parquet", parquet_bytes({"k": ["u", "v"], "a": [1, 2]}))
    views = [view(al.load(path, categories={"k": known})) for known in (["u", "v"], ["v", "u"])]
    with pytest.raises(ValueError, match='"k"'):
        al.concat(views).column("k")


def test_a_date_is_no_feature(tmp_path):
    np.savez(tmp_path / "a.npz", day=np.array(["2024-01-01", "NaT"], "M8[D]"), y=[0, 1])
    with pytest.raises(al.AioloaderError, match=r'"day".*no float32 number'):
        al.load(tmp_path / "a.npz", label="y")[0]


def test_a_column_never_comes_from_a_file_that_took_the_datasets_place(put):
    path = put("a.parquet", parquet_bytes({"k": ["a", "b"], "x": [1, 2]}))
    dataset = al.load(path, columns=["x"], label="k", classes="auto")
    assert dataset.classes == ["a", "b"]
    os.replace(put("b.parquet", parquet_bytes({"k": ["z", "c"], "x": [1, 2]})), path)
    with pytest.raises(al.AioloaderError, match="changed"):
        dataset.column("label")


def test_one_filler_spares_a_segments_bounds_also_in_their_column(put):
    path = put("a.parquet", parquet_bytes({"file": ["a.wav"] * 2, "seconds": [0.5, None]}))
    dataset = al.load(path, audio="file", duration="seconds", fill=0)
    np.testing.assert_array_equal(dataset.column("seconds"), [0.5, np.nan])


def test_columns_of_a_compressed_npz_leave_no_unpacked_copies(tmp_path):
    def unpacked():
        gc.collect()
        paths = (f"/proc/self/fd/{number}" for number in os.listdir("/proc/self/fd"))
        return sum(
            os.stat(p).st_size for p in paths if os.path.isfile(p) and not os.stat(p).st_nlink
        )

    if not psutil.LINUX:
        pytest.skip("it looks for nameless files in /proc")
    np.savez_compressed(tmp_path / "a.npz", x=np.zeros((100, 10_000), "f4"), y=np.arange(100))
    dataset, sizes = al.load(tmp_path / "a.npz"), []
    for _ in range(6):
        dataset.head(2).column("x")
        sizes.append(unpacked())
    assert sizes[-1] - sizes[0] <= 8_100_000


def test_empty_bytes_are_missing_text(tmp_path):
    np.savez(tmp_path / "a.npz", k=np.array([b"a", b"b", b""]))
    dataset = al.load(tmp_path / "a.npz", categories=["k"], fill={"k": "b"})
    assert [sample["k"] for sample in dataset] == [0, 1, 1]


def test_npz_files_beside_parquet_are_not_the_data(put):
    folder = put("a.parquet", parquet_bytes({"n": [1, 2, 3]})).parent
    for name in "xy":
        np.savez(folder / f"{name}.npz", mean=[0])
    assert len(al.load(folder)) == 3


def test_a_url_in_a_manifest_is_quoted_once_and_stays_under_its_root(serve):
    server = serve({"in/a b.png": encode(picture(4, 5), "PNG"), "out.png": b""})
    urls = (f"{server.url}/in/{name}" for name in ("a%20b.png", "%2e%2e/out.png", "..%5Cout.png"))
    server.files["in/a.csv"] = "".join(["file,n\n", *(f"{url},1\n" for url in urls)]).encode()
    dataset = al.load(f"{server.url}/in/a.csv", images="file")
    assert dataset[0]["file"].shape == (4, 5, 3)
    for index in (1, 2):
        with pytest.raises(al.AioloaderError, match="outside"):
            dataset[index]
    assert "out.png" not in server.attempts
