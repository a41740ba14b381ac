"""Arrow IPC and Hugging Face's saved folders, against pyarrow and `datasets`."""

import gzip
import json
import shutil
import struct
from decimal import Decimal

import numpy as np
import pytest

import aioloader as al
from aioloader.formats.arrow import batches
from tests.files import arrow_bytes, arrow_rows, comparable, need, read, refused, samples
from tests.support import encode, picture, run_script, write_files

pa = need("pyarrow")
framings = pytest.mark.parametrize("framing", ["file", "stream"])


def varied(count):
    """Each layout whose rows can be read by range, with nulls."""

    def column(make, kind=None):
        return pa.array([None if n % 7 == 3 else make(n) for n in range(count)], kind)

    vectors = pa.FixedSizeListArray.from_arrays(pa.array(np.arange(6.0 * count)), 6)
    return {
        "n": pa.array(range(count)),
        "flag": column(lambda n: n % 3 == 0),
        "text": column(lambda n: "é" * (n % 5)),
        "blob": column(lambda n: bytes([n % 256]) * (n % 4), pa.large_binary()),
        "lists": column(lambda n: [[str(n), None]] * (n % 3)),
        "pair": column(lambda n: {"a": n, "b": [n % 2 == 0] * (n % 11)}),
        "triple": column(lambda n: [n, 1, 2], pa.list_(pa.int16(), 3)),
        "price": column(lambda n: Decimal(n) / 4, pa.decimal128(9, 2)),
        "when": column(lambda n: n, pa.timestamp("s")),
        "tensor": pa.ExtensionArray.from_storage(pa.fixed_shape_tensor(pa.float64(), [6]), vectors),
    }


def exotic(count):
    numbers = pa.array(range(count))
    return {
        "nothing": pa.nulls(count),
        "view": pa.array([f"more than twelve bytes: {n}" for n in range(count)], pa.string_view()),
        "word": pa.array([f"w{n % 3}" for n in range(count)]).dictionary_encode(),
        "runs": pa.RunEndEncodedArray.from_arrays([2, count], ["a", "b"]),
        "either": pa.UnionArray.from_sparse(pa.array([0] * count, pa.int8()), [numbers]),
        "map": pa.array([[("k", n)] for n in range(count)], pa.map_(pa.string(), pa.int64())),
        "list view": pa.array([[n] for n in range(count)], pa.list_view(pa.int64())),
    }


@pytest.mark.parametrize("ending", ["arrow_file", "stream"])
def test_apaches_files_equal_pyarrows_values_locally_and_over_http(ending, data, serve):
    paths = sorted((data / "arrow").glob(f"*.{ending}"))
    assert len(paths) == 7
    for path in paths:
        table = (pa.ipc.open_stream if ending == "stream" else pa.ipc.open_file)(path).read_all()
        [url] = serve({path.name: path.read_bytes()}).urls
        found = read(path)
        assert (len(found), read(url)) == (len(table), found)
        for name in table.column_names:
            values = [{name: row[name]} for row in found]
            try:
                assert values == arrow_rows(table.select([name]))
            except (OverflowError, ValueError):  # times that `datetime` can't hold
                kind = table[name].type
                stored = table[name].cast(f"int{kind.bit_width}").to_pylist()
                for row, number in zip(found, stored, strict=True):
                    if isinstance(row[name], np.generic):
                        assert row[name].astype(np.int64) == number
                    else:
                        assert row[name] == pa.scalar(number, kind).as_py()


@framings
@pytest.mark.parametrize("compression", [None, "lz4", "zstd"])
def test_every_layout_is_read_whole_and_by_column(framing, compression, put):
    table = pa.table(exotic(20) | varied(20))
    path = put("a.arrow", arrow_bytes(table, framing, 8, compression=compression))
    assert read(path) == arrow_rows(table)
    for names in (table.column_names[::-2], table.column_names[-2::-2]):
        assert read(path, columns=names) == arrow_rows(table.select(names))


@framings
def test_the_framing_from_before_arrow_1_is_read(framing, put):
    old = {"use_legacy_format": True, "metadata_version": pa.ipc.MetadataVersion.V4}
    table = pa.table(varied(9))
    assert read(put("a.arrow", arrow_bytes(table, framing, 4, **old))) == arrow_rows(table)


def test_files_from_pandas_and_polars(tmp_path):
    columns = {"x": [0.5, 1.5], "kind": ["cat", "a dog with a long name"]}
    pl = need("polars")
    need("pandas").DataFrame(columns).astype({"kind": "category"}).to_feather(
        tmp_path / "a.feather"
    )
    pl.DataFrame(columns).write_ipc(tmp_path / "b.ipc")
    coded = pl.DataFrame(columns, {"x": pl.Float64, "kind": pl.Categorical})
    coded.write_ipc(tmp_path / "c.arrow", compression="zstd")
    coded.write_ipc_stream(tmp_path / "d.arrows")
    assert read(tmp_path) == pa.table(columns).to_pylist() * 4
    assert [row["kind"] for row in read(tmp_path, columns=["kind"])] == columns["kind"] * 4


@pytest.mark.parametrize(("framing", "deltas"), [("stream", 0), ("stream", 1), ("file", 1)])
def test_dictionaries_that_change_apply_in_every_block(framing, deltas, put, monkeypatch):
    monkeypatch.setattr(batches, "_BLOCK_BYTES", 1000)

    def batch(n):
        words = [f"w{k}" for k in range(0 if deltas else n, n + 1)]
        coded = pa.DictionaryArray.from_arrays([len(words) - 1] * 60, words)
        return pa.record_batch({"a": coded, "b": coded})

    data = arrow_bytes([*map(batch, range(12))], framing, emit_dictionary_deltas=deltas)
    expected = [{"a": f"w{n}", "b": f"w{n}"} for n in range(12) for _ in range(60)]
    assert read(put("a.arrow", data)) == expected


def test_a_large_batch_is_read_in_slices(put, serve, monkeypatch):
    monkeypatch.setattr(batches, "_LARGE_BYTES", 1000)
    monkeypatch.setattr(batches, "_SLICE_BYTES", 30_000)
    table = pa.table(exotic(1501) | varied(1501))
    data, names = arrow_bytes(table), list(varied(1))
    expected = arrow_rows(table.select(names))
    assert read(put("a.arrow", data), columns=names) == expected
    server = serve({"a.arrow": data})
    assert comparable(al.load(server.urls, columns=names)[777]) == expected[777]
    assert server.sent < len(data) / 5


@framings
def test_other_columns_are_not_fetched(framing, serve):
    server = serve({"a.arrow": arrow_bytes({"n": range(40), "x": [bytes(10**5)] * 40}, framing, 8)})
    assert samples(al.load(server.urls, columns=["n"])) == [{"n": n} for n in range(40)]
    assert server.sent < 40_000


def test_a_stream_without_its_end_marker_is_read_only_on_request(put):
    data = arrow_bytes({"n": [1, 2]}, "stream")
    refused(put("a.arrow", data[:-8]), r"cut short.*end_marker=False")
    assert read(put("a.arrow", data[:-8]), end_marker=False) == [{"n": 1}, {"n": 2}]
    refused(put("a.arrow", data * 2), "more follows")
    refused(put("a.arrow", gzip.compress(data)), "unpack it")
    refused(put("a.feather", b"FEA1" + bytes(40)), "Feather version 1")
    refused(put("a.arrow", "n,x\n1,2\n" * 9), "is not Arrow")


def test_what_unpacks_past_the_limit_is_refused(put):
    data = arrow_bytes({"n": np.zeros(10**5, np.int64)}, compression="zstd")
    refused(put("a.arrow", data), r"800,000 bytes.*block_memory=500,000", block_memory="500kB")
    assert al.load(put("a.arrow", data), block_memory="900kB")[-1] == {"n": 0}
    size = struct.pack("<q", 800_000)
    refused(put("a.arrow", data.replace(size, struct.pack("<q", 2**50))), "block_memory")
    refused(put("a.arrow", data.replace(size, struct.pack("<q", 800))), "damaged")
    endless = pa.Array.from_buffers(pa.null(), 2**30, [None])
    refused(put("a.arrow", arrow_bytes({"n": endless})), "block_memory")


def test_wrong_offsets_and_wrong_text_are_found(put):
    data = arrow_bytes({"s": ["abc", "defg", "hi"]})
    offsets = struct.pack("<4i", 0, 3, 7, 9)
    refused(put("a.arrow", data.replace(offsets, struct.pack("<4i", 0, 10**9, 7, 9))), "damaged")
    refused(put("a.arrow", data.replace(b"defg", b"de\xff\xff")), "damaged")


def test_no_damaged_byte_crashes_the_process(put):
    table = pa.table(exotic(9) | varied(9))
    paths = [
        put("a.arrow", arrow_bytes(table, compression="lz4")),
        put("b.arrow", arrow_bytes(table, "stream")),
        put("c.arrow", arrow_bytes(varied(9))),
    ]
    refusals = run_script(f"""
        import pathlib, random
        from aioloader.formats.arrow import batches

        batches._LARGE_BYTES, draw, refusals = 100, random.Random(0), 0
        for path in map(pathlib.Path, {[*map(str, paths)]}):
            data = path.read_bytes()
            for _ in range(40):
                changed = bytearray(data)
                changed[draw.randrange(len(data))] = draw.randrange(256)
                path.write_bytes(changed)
                try:
                    list(al.load(path).batch(9, collate_fn=list))
                except al.FormatError:
                    refusals += 1
        print(refusals)
    """)
    assert int(refusals) > 20


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    hf, folder = need("datasets"), tmp_path_factory.mktemp("saved")
    features = {
        "n": hf.Value("int64"),
        "image": hf.Image(),
        "grid": hf.Array2D((1, 2), "int32"),
        "label": hf.ClassLabel(names=["cat", "dog"]),
    }
    columns = {
        "n": range(12),
        "image": [{"bytes": encode(picture(8 + n, 9), "PNG"), "path": None} for n in range(12)],
        "grid": [[[n, -n]] for n in range(12)],
        "label": [0, 1] * 6,
    }
    whole = hf.Dataset.from_dict(columns, hf.Features(features))
    parts = hf.DatasetDict(train=whole.select([9, 2, 5, 0, 7]), unseen=whole.select([11, 3]))
    parts.save_to_disk(folder, num_shards={"train": 3, "unseen": 1})
    parts = hf.load_from_disk(folder)
    parts["train"].shuffle(seed=0)
    parts["train"].map(lambda row: {"n": -1})
    assert len(list(folder.glob("train/cache-*.arrow"))) == 2
    return folder, parts


def test_a_saved_folder_gives_what_datasets_loads(saved, serve):
    folder, parts = saved
    files = {p.relative_to(folder).as_posix(): p.read_bytes() for p in folder.rglob("*.*")}
    pages = {
        f"{inner}/".lstrip("/"): "".join(
            f'<a href="{p.name}{"/" * p.is_dir()}">' for p in (folder / inner).iterdir()
        )
        .join(["<html>", "</html>"])
        .encode()
        for inner in ("", *parts)
    }
    for split, theirs in parts.items():
        expected = comparable([row | {"image": np.asarray(row["image"])} for row in theirs])
        assert read(folder, split=split) == read(folder / split) == expected
        assert read(folder / split / "*.arrow") == expected
        assert read(f"{serve(files | pages).url}/", split=split) == expected
    dataset = al.load(folder, split="all", columns=["n", "label"])
    assert [row["n"] for row in dataset] == [9, 2, 5, 0, 7, 11, 3]
    assert dataset.classes == ["cat", "dog"]
    assert list(al.from_json(al.to_json(dataset))) == list(dataset)
    refused(folder, r'"train", "unseen".*split=')


def test_the_state_decides_the_files_and_their_order(saved, tmp_path):
    folder = shutil.copytree(saved[0], tmp_path / "copy")
    state = json.loads((folder / "train/state.json").read_text())

    def numbers(**changes):
        write_files(folder, {"train/state.json": json.dumps(state | changes).encode()})
        return [row["n"] for row in read(folder, split="train", columns=["n"])]

    shutil.rmtree(folder / "unseen")
    assert numbers(_data_files=state["_data_files"][:0:-1]) == [7, 5, 0]
    with pytest.raises(al.FormatError, match="flatten_indices"):
        numbers(_indices_data_files=[{"filename": "indices.arrow"}])
    with pytest.raises(al.FormatError, match=r"lacks train/\.\./x\.arrow"):
        numbers(_data_files=[{"filename": "../x.arrow"}])
    (folder / "dataset_dict.json").unlink()
    assert numbers() == [9, 2, 5, 0, 7]
    (folder / "train/data-00001-of-00003.arrow").unlink()
    refused(folder / "train", r"lacks data-00001-of-00003\.arrow")
