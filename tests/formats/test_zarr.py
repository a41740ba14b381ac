"""Zarr, against the values that zarr-python reads."""

import gzip
import json
import pickle
import warnings
import zipfile

import numpy as np
import pytest

import aioloader as al
from tests.files import comparable, need, number_of, numbers, read, refused
from tests.support import check_resume_at_every_step, flat, write_files

zarr, numcodecs = need("zarr"), need("numcodecs")
both_versions = pytest.mark.parametrize("version", [2, 3])
pytestmark = pytest.mark.filterwarnings("ignore:Numcodecs codecs are not in")
GRID = np.arange(7 * 5 * 3).reshape(7, 5, 3)


def files_of(root, start=""):
    paths = (path for path in root.rglob("*") if path.is_file())
    return {start + path.relative_to(root).as_posix(): path.read_bytes() for path in paths}


def array_at(path, values, **options):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # of what the specification doesn't have yet
        zarr.create_array(path, data=values, **options)
        return comparable(zarr.open_array(path, mode="r")[:])


def group_at(path, ns, version=3, pad=3):
    group, ns = zarr.create_group(path, zarr_format=version), np.array(ns, int)
    group.create_array("n", data=ns, chunks=(250,))
    pads = np.repeat(ns.astype("u1")[:, None], pad, axis=1)
    group.create_group("more").create_array("pad", data=pads, chunks=(40, pad))
    return path


def rows(source, **options):
    return [sample["features"] for sample in read(source, **options)]


def test_public_files_equal_zarr_pythons_values(data, serve):
    stores = sorted((data / "zarr").glob("*/*.zarr"))
    assert len(stores) == 4
    server = serve(files_of(data / "zarr"))
    for store in stores:
        expected = zarr.open_array(store, mode="r")[:]
        for source in (store, f"{server.url}/{store.parent.name}/{store.name}"):
            [batch] = al.load(source).batch(len(expected))
            np.testing.assert_array_equal(batch["features"], expected, strict=True)


def codec(name, **options):
    return {"name": name, "configuration": options}


SHARDED = {"chunks": (2, 2, 3), "shards": (4, 4, 3)}
WAYS = {
    "zstd": {},
    "raw": {"compressors": None},
    "blosc, crc": {"compressors": [zarr.codecs.BloscCodec(), zarr.codecs.Crc32cCodec()]},
    "transposed": {"filters": [zarr.codecs.TransposeCodec(order=(1, 2, 0))]},
    "big-endian": {"serializer": zarr.codecs.BytesCodec(endian="big")},
    "dotted keys": {"chunk_key_encoding": {"name": "v2", "separator": "."}},
    "numcodecs": {
        "filters": [codec("numcodecs.delta", dtype="<i8")],
        "compressors": [codec("numcodecs.shuffle"), codec("numcodecs.lz4")],
    },
    "shards": SHARDED,
    "index first": SHARDED | {"shards": {"shape": (4, 4, 3), "index_location": "start"}},
    "2: Fortran": {"zarr_format": 2, "order": "F", "compressors": numcodecs.Blosc()},
    "2: filters": {
        "zarr_format": 2,
        "filters": [numcodecs.Delta("<i8", "<i2")],
        "compressors": numcodecs.Zlib(),
    },
    "2: nested": {
        "zarr_format": 2,
        "chunk_key_encoding": {"name": "v2", "separator": "/"},
        "compressors": numcodecs.LZMA(),
    },
    "2: bz2": {"zarr_format": 2, "compressors": numcodecs.BZ2()},
}


@pytest.mark.parametrize("way", WAYS)
def test_codecs_shards_and_unwritten_chunks(way, tmp_path, serve):
    values = GRID.copy()
    values[:4, :4] = values[4:6, :2] = -1
    options = {"chunks": (2, 2, 3), "fill_value": -1, **WAYS[way]}
    expected = array_at(path := tmp_path / "a", values, **options)
    assert rows(path) == expected == values.tolist()
    assert rows(f"{serve(files_of(tmp_path)).url}/a?signed=1") == expected


@both_versions
@pytest.mark.parametrize("dtype", ["?", ">u2", "f2", "c8", "M8[s]", "U3", "S3", "T"])
def test_every_kind_of_value(dtype, version, tmp_path):
    values = np.array([0, 0, 1, 20, 300]).astype(dtype)
    array_at(path := tmp_path / "a.zarr", values, chunks=(2,), zarr_format=version)
    [batch] = al.load(path).batch(5)
    assert np.array(batch["features"], values.dtype).tolist() == values.tolist()


@pytest.mark.parametrize(("fill", "expected"), [(None, 0), (np.nan, "NaN")])
def test_fill_values_of_version_2(fill, expected, tmp_path):
    zarr.create_array(tmp_path, shape=(2,), dtype="f4", fill_value=fill, zarr_format=2)
    assert rows(tmp_path) == [expected] * 2


@both_versions
def test_a_group_is_found_on_every_storage(version, store, tmp_path_factory):
    files = files_of(group_at(tmp_path_factory.mktemp("made"), [4, 5], version), "data/")
    folder, options = store(files)
    expected = [{"more/pad": [n] * 3, "n": n} for n in (4, 5)]
    assert read(f"{folder}/data", **options) == expected


@both_versions
def test_a_server_that_lists_nothing_needs_columns_or_consolidation(version, tmp_path, serve):
    server = serve(files_of(path := group_at(tmp_path, [4, 5], version), "a.zarr/"))
    with pytest.raises(al.StorageError, match="columns="):
        len(al.load(url := f"{server.url}/a.zarr"))
    assert read(url, columns=["n"]) == [{"n": 4}, {"n": 5}]
    with warnings.catch_warnings(action="ignore"):
        zarr.consolidate_metadata(path)
    server.files |= files_of(path, "a.zarr/")
    assert read(url) == read(path)


@both_versions
def test_a_zipped_store_is_read_through_fsspec(version, tmp_path):
    need("fsspec")
    with zipfile.ZipFile(packed := tmp_path / "a.zip", "w") as archive:
        for name, content in files_of(path := group_at(tmp_path / "a", [4, 5], version)).items():
            archive.writestr(name, content)
    assert read(f"zip://::{packed}", format="zarr") == read(path)


def test_lengths_must_agree_and_columns_choose(tmp_path):
    zarr.open_group(group_at(tmp_path, [4, 5])).create_array("names", data=np.arange(9))
    refused(tmp_path, '"n" has 2, "names" has 9.*columns=')
    refused(tmp_path, "no column .*more/pad", columns=["../n"])
    assert read(tmp_path, features=["more/pad"], label="n")[1] == {"features": [5] * 3, "label": 5}
    assert rows(tmp_path / "names") == list(range(9))


@both_versions
def test_a_folder_a_glob_a_range_and_a_list_give_the_same_samples(version, tmp_path):
    parts = [range(5), [], range(5, 12)]
    paths = [group_at(tmp_path / f"part-{n}.zarr", ns, version) for n, ns in enumerate(parts)]
    write_files(tmp_path, {"README.md": b"about"})
    patterns = tmp_path / "*.zarr", tmp_path / "part-{0..2}.zarr", tmp_path / "part-*"
    for source in (tmp_path, *patterns, paths):
        assert numbers(al.load(source)) == numbers(al.load_stream(source)) == list(range(12))
    dataset = al.load(tmp_path)
    assert [number_of(dataset[index]) for index in (11, 0, -1)] == [11, 0, 11]
    assert dataset.fields == list(dataset[0]) == ["more/pad", "n"]
    for copy in (pickle.loads(pickle.dumps(dataset)), al.from_json(al.to_json(dataset))):
        assert numbers(copy) == list(range(12))


def test_stores_in_a_folder_may_be_splits(tmp_path):
    group_at(tmp_path / "train.zarr", [1, 2])
    group_at(tmp_path / "test.zarr", [3])
    assert numbers(al.load(tmp_path, split="test")) == [3]
    refused(tmp_path, "split=")


@pytest.mark.parametrize("ranges", [True, False])
def test_several_blocks_read_the_same_over_http_and_each_chunk_once(ranges, tmp_path, serve):
    files = files_of(group_at(tmp_path, range(400), pad=9000), "a.zarr/")
    server = serve(files, lambda asked: asked.file(ranges=ranges))
    for shuffle in (False, True, "full"):
        server.requests.clear()
        dataset = al.load(f"{server.url}/a.zarr", columns=["n", "more/pad"])
        batches = list(dataset.batch(50, shuffle=shuffle))
        found = flat(batch["n"].tolist() for batch in batches)
        assert sorted(found) == list(range(400))
        assert (found == sorted(found)) == (not shuffle)
        assert all((batch["n"] % 256 == batch["more/pad"].T).all() for batch in batches)
        assert sum("pad/c/" in asked.name for asked in server.requests) == 10


def test_one_row_fetches_only_its_block_of_a_shard(tmp_path, serve):
    values = np.ones((8, 2**20), "u1")
    zarr.create_array(
        tmp_path / "a.zarr", data=values, chunks=(1, 2**20), shards=values.shape, compressors=None
    )
    server = serve(files_of(tmp_path))
    assert al.load(f"{server.url}/a.zarr")[5]["features"].all()
    assert server.sent < 1.1 * 2**20


def test_a_stream_resumes_at_every_step_on_each_rank(tmp_path):
    paths = [group_at(tmp_path / f"{n}.zarr", range(3 * n, 3 * n + 3)) for n in range(2)]
    seen = []
    for rank in range(2):

        def make(rank=rank):
            stream = al.load_stream(paths, shuffle=True).shuffle(3).map(number_of)
            return al.DataLoader(stream, 2, rank=rank, world_size=2, even=False)

        seen += flat(check_resume_at_every_step(make))
    assert sorted(seen) == sorted([*range(6)] * 2)


@pytest.mark.parametrize("options", [{}, SHARDED])
@pytest.mark.parametrize("status", [401, 403, 410])
def test_only_a_404_is_the_fill_value(status, options, tmp_path, serve):
    array_at(tmp_path / "a.zarr", GRID, **options)
    server = serve(
        files_of(tmp_path),
        lambda asked: asked.reply(status) if "/c/" in asked.name else asked.file(),
    )
    with pytest.raises(al.StorageError, match=str(status)):
        al.load(f"{server.url}/a.zarr")[0]


def test_a_broken_link_or_a_store_that_has_gone_is_no_fill_value(tmp_path, serve):
    array_at(path := tmp_path / "a.zarr", np.arange(1, 5))
    server = serve(files_of(tmp_path))
    (path / "c/0").unlink()
    (path / "c/0").symlink_to("nowhere")
    with pytest.raises(al.StorageError, match="c/0"):
        al.load(path)[0]
    datasets = al.load(path), al.load(f"{server.url}/a.zarr")
    assert list(map(len, datasets)) == [4, 4]
    array_at(path, np.arange(100), overwrite=True)
    server.files.clear()
    for dataset, fault in zip(datasets, ("changed", "404"), strict=True):
        with pytest.raises(al.StorageError, match=fault):
            dataset[0]


@pytest.mark.parametrize("way", WAYS)
def test_a_chunk_that_is_cut_short_says_so(way, tmp_path):
    array_at(path := tmp_path / "a.zarr", GRID + 1, **{"chunks": (2, 2, 3), **WAYS[way]})
    name, data = min(item for item in files_of(path).items() if item[0][0] in "c0")
    for size in (0, 5, len(data) // 2, len(data) - 1):
        (path / name).write_bytes(data[:size])
        refused(path, rf"a\.zarr/{name} is truncated")
    (path / name).write_text("version https://git-lfs.github.com/spec/v1\n")
    refused(path, "Git LFS pointer")


def test_a_chunk_cannot_unpack_to_more_than_its_shape_allows(tmp_path):
    array_at(tmp_path, np.arange(1, 5), compressors=zarr.codecs.GzipCodec())
    (tmp_path / "c/0").write_bytes(gzip.compress(bytes(2**20)) * 1000)
    refused(tmp_path, "unpacks to more than 4,352 bytes")


def test_large_chunks_are_refused_and_the_limit_can_be_raised(tmp_path):
    zarr.create_array(tmp_path, shape=(1000, 2**20), chunks=(1000, 64), dtype="u1")
    refused(tmp_path, r'chunks of \(1000, 64\).*block_memory="3000MiB"')
    assert len(al.load(tmp_path, block_memory="3000MiB")) == 1000


@pytest.mark.parametrize(
    ("change", "fault"),
    [
        ({"compressor": {"id": "pickle"}}, "pickle"),
        ({"compressor": {"id": "unheard"}}, "unheard"),
        ({"shape": [10**18]}, "blocks"),
        ({"shape": [-1]}, "can't read the array"),
        ({"chunks": [0]}, "can't read the array"),
        ({"shape": [], "chunks": []}, "no array with rows"),
        ({"zarr_format": 4}, "Zarr 2 or 3"),
    ],
)
def test_bad_metadata_is_refused(change, fault, tmp_path):
    array_at(tmp_path, np.arange(4), zarr_format=2)
    text = (path := tmp_path / ".zarray").read_text()
    path.write_text(json.dumps(json.loads(text) | change))
    refused(tmp_path, fault)
    path.write_text(text[:30])
    refused(tmp_path, "truncated")


def test_a_store_that_is_absent_says_so(tmp_path):
    absent = al.load(tmp_path / "absent.zarr")
    with pytest.raises(FileNotFoundError, match=r"no Zarr store at .*absent\.zarr"):
        len(absent)
