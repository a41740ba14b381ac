"""A folder cache never gives an old value, and one change costs only what it touches."""

import functools
import os

import numpy as np
import pytest

import aioloader as al
from aioloader.codecs import native
from tests.caching.support import counts, everything, photo, photos, resized, write_photos
from tests.files import WRITERS, need, number_of, numbered, parquet_bytes
from tests.servers import Exchange
from tests.support import assert_same, encode, write_files


@pytest.fixture
def check(tmp_path):
    """Reads a dataset through the folder, compares it with the plain one, and gives the counts."""

    def run(dataset, **options):
        kept = dataset.cache("1MB", folder=tmp_path / "kept", **options)
        assert_same(everything(kept), everything(dataset))
        return counts(kept)

    return run


def test_only_changed_and_new_files_are_read_again(tmp_path, check):
    root = write_photos(tmp_path)
    assert check(resized(root)) == (0, 12)
    (root / "a/00.jpg").unlink()
    write_files(root, {"a/02.jpg": photo(50), "a/01.jpg": photo(51)})
    assert check(resized(root)) == (10, 2)
    for old, new in [("04", "x"), ("06", "04"), ("x", "06")]:
        (root / f"a/{old}.jpg").rename(root / f"a/{new}.jpg")
    assert check(resized(root)) == (10, 2)


def test_a_change_of_the_same_size_and_time_is_noticed_between_epochs(tmp_path):
    path = tmp_path / "photos/0.bmp"
    path.parent.mkdir()
    path.touch()
    kept = al.ImageFolder(path.parent).cache("1MB", folder=tmp_path / "kept")
    for level in range(5):
        path.write_bytes(encode(np.full((8, 8, 3), level, np.uint8), "BMP"))
        os.utime(path, ns=(0, 0))
        assert kept[0]["image"].max() == level


def test_other_labels_options_and_steps_have_their_own_entries(tmp_path, check):
    root = write_photos(tmp_path)
    datasets = [
        resized(root),
        resized(root, 25),
        resized(root, classes=["b", "a"]),
        resized(root, image_mode="L"),
        resized(root).transform(al.Grayscale()),
        resized(root).transform(al.Select(["image"])),
        al.ImageFolder(root).transform(al.Resize(24, interpolation="nearest")),
    ]
    assert [check(dataset) for dataset in datasets] == [(0, 12)] * 7
    write_files(root, {"aa/0.jpg": photo(0)})  # which moves the label of b
    assert check(resized(root)) == (6, 7)


def test_the_native_resize_and_the_fallback_share_nothing(tmp_path, check, monkeypatch):
    if native.extension is None:
        pytest.skip("the extension is not built")
    root = write_photos(tmp_path)
    check(resized(root))
    monkeypatch.setattr(native, "extension", None)
    assert check(resized(root)) == (0, 12)


def test_a_changed_row_of_metadata_is_read_again(tmp_path, check):
    root = write_files(tmp_path / "photos", {"0.jpg": photo(0), "1.jpg": photo(1)})
    for caption, expected in [("cat", (0, 2)), ("dog", (1, 1))]:
        (root / "metadata.csv").write_text(f"file_name,text\n0.jpg,bird\n1.jpg,{caption}\n")
        assert check(resized(root)) == expected


def test_an_earlier_cache_in_memory_cannot_pass_on_an_old_value(tmp_path):
    root = write_photos(tmp_path)
    in_memory = resized(root).cache("1MB")
    everything(in_memory)
    write_files(root, {"a/00.jpg": photo(50)})
    assert_same(in_memory.cache("1MB", folder=tmp_path / "kept")[0], resized(root)[0])


@pytest.mark.parametrize("remote", [False, True])
@pytest.mark.parametrize("ending", WRITERS)
def test_a_replaced_shard_costs_only_its_own_samples(ending, remote, tmp_path, serve):
    server, key = serve({}), "1" if ending == "sized" else None
    for first, expected in [(10, (0, 7)), (10, (7, 0)), (20, (4, 3))]:
        wanted = {f"0.{ending}": range(first, first + 3), f"1.{ending}": range(4)}
        files = {name: numbered(ending, numbers) for name, numbers in wanted.items()}
        changed = {name: data for name, data in files.items() if server.files.get(name) != data}
        server.files.update(changed)
        root = write_files(tmp_path / "shards", changed)
        source = al.load(server.urls if remote else root)
        kept = source.cache("1MB", folder=tmp_path / "kept", key=key)
        found = everything(kept)
        assert list(map(number_of, found)) == [*range(first, first + 3), *range(4)]
        assert_same(found, everything(source))
        assert counts(kept) == expected


@pytest.mark.parametrize(
    ("name", "whole", "broken"),
    [("csv", b"n\n1\n2\n", b"n\n1.5\n"), ("jsonl", b'{"n": 1}\n{"n": 2}\n', b'{"n": 1.5}\n')],
)
def test_a_new_file_that_changes_a_columns_type_changes_it_in_all(name, whole, broken, tmp_path):
    for files, expected in [({f"0.{name}": whole}, int), ({f"1.{name}": broken}, float)]:
        source = al.load(write_files(tmp_path / "rows", files))
        value = source.cache("1MB", folder=tmp_path / "kept")[0]["n"]
        assert np.asarray(value).dtype == expected


def test_a_shard_that_changes_while_it_is_open_gives_no_hit(tmp_path):
    root = write_files(tmp_path / "shards", {"0.tar": numbered("tar", [1])})
    kept = al.load(root).cache("1MB", folder=tmp_path / "kept")
    everything(kept)
    write_files(root, {"0.tar": numbered("tar", range(30))})
    with pytest.raises(al.SampleError, match="changed"):
        everything(kept)


def test_a_photo_that_a_parquet_file_only_names_is_not_kept(tmp_path, check, caplog):
    pa = need("pyarrow")
    kind = pa.struct({"bytes": pa.binary(), "path": pa.string()})
    table = {"image": pa.array([{"bytes": None, "path": "0.jpg"}], kind)}
    write_files(tmp_path, {"0.parquet": parquet_bytes(table)})
    for seed in range(2):
        write_files(tmp_path, {"0.jpg": photo(seed)})
        assert check(al.load(tmp_path / "0.parquet")) == (0, 1)
    assert "Pass key=" in caplog.text


def test_hdf5_rows_that_lie_in_another_file_are_not_kept(tmp_path, check):
    h5py = need("h5py")
    with h5py.File(tmp_path / "0.h5", "w") as root:
        root.create_dataset("n", (2,), "u1", external=[(str(tmp_path / "raw"), 0, 2)])
    for data in (b"ab", b"cd"):
        (tmp_path / "raw").write_bytes(data)
        assert check(al.load(tmp_path / "0.h5")) == (0, 2)


@pytest.mark.parametrize("ranges", [True, False])
def test_remote_photos_are_fetched_once_and_then_only_asked_about(ranges, serve, tmp_path):
    server = serve(photos(6), functools.partial(Exchange.file, ranges=ranges))
    source = al.UrlDataset(server.urls, range(6)).transform(al.Resize(24))
    kept = source.cache("1MB", folder=tmp_path)
    everything(kept)
    assert len(server.requests) == 6
    everything(kept)
    assert [request.headers["Range"] for request in server.requests[6:]] == ["bytes=0-0"] * 6
    server.files["a/00.jpg"] = photo(50)
    found = everything(kept)
    assert_same(found, everything(al.UrlDataset(server.urls, range(6)).transform(al.Resize(24))))
    assert counts(kept) == (11, 7)


def test_a_server_without_versions_needs_a_key(serve, check, caplog):
    server = serve(photos(4), functools.partial(Exchange.file, versions=False))
    assert [check(al.UrlDataset(server.urls)) for _ in range(2)] == [(0, 4)] * 2
    assert ["Pass key=" in message for message in caplog.messages] == [True] * 2
    assert [check(al.UrlDataset(server.urls), key="1") for _ in range(2)] == [(0, 4), (4, 0)]


def test_a_users_dataset_or_function_is_kept_only_under_their_key(tmp_path, check):
    class Mine(al.ImageFolder):
        pass

    root = write_photos(tmp_path, 2)
    for dataset in (al.as_dataset([1, 2]), Mine(root), resized(root).transform(lambda x: x)):
        with pytest.raises(ValueError, match="Pass key="):
            check(dataset, deterministic=True)
        found = [check(dataset, deterministic=True, key=key) for key in "112"]
        assert found == [(0, 2), (2, 0), (0, 2)]


def test_a_function_that_may_be_random_runs_after_the_cache(tmp_path, check):
    source = resized(write_photos(tmp_path, 2))
    assert check(source.transform(lambda sample: sample["label"] + 1)) == (0, 2)
    assert check(source.transform(lambda sample: sample["label"] + 2)) == (2, 0)
