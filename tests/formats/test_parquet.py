import asyncio
import csv
import datetime
import gzip
import io
import json

import numpy as np
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st

import aioloader as al
from tests.files import arrow_rows, column, comparable, indexed, need, parquet_bytes, read, refused
from tests.support import decode, encode, picture, run_script

pa, pq = need("pyarrow"), need("pyarrow.parquet")


def described(columns, features):
    metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    return parquet_bytes(pa.table(columns).replace_schema_metadata(metadata))


def file(data=None, path=None):
    return {"bytes": data, "path": path}


def test_the_test_suites_files_equal_arrows_own_reading(data):
    paths = sorted((data / "parquet").glob("*.parquet"))
    assert len(paths) == 60
    for path in paths:
        if path.stem == "incorrect_map_schema":
            refused(path, "Map keys")
        elif path.stem == "nested_structs.rust":  # its dates are past the year 9999
            [row], table = indexed(path), pq.read_table(path)
            stored = table["ul_observation_date"].combine_chunks().field("min").cast("int64")
            assert row["ul_observation_date"]["min"] == np.datetime64(stored[0].as_py(), "us")
            assert row["roll_num"] == table["roll_num"][0].as_py()
        elif path.stem == "int96_from_spark":  # by its description. Its last time overflowed
            times = np.array([row["a"] for row in indexed(path)], "M8[us]")
            expected = [1704141296123456, 1704070800000000, 253402225200000000, 1735599600000000]
            assert times[:4].astype(np.int64).tolist() == expected
        else:
            assert read(path) == arrow_rows(pq.read_table(path)), path.name
            gathered, by_sample = (
                al.load(path).batch(700, shuffle=True, **options)
                for options in ({}, {"timeout": 60})
            )
            if "nullable" not in path.name:
                assert repr(list(gathered)) == repr(list(by_sample)), path.name


def test_the_expected_tables_agree_with_their_parquet_files(data):
    for path in (data / "parquet").glob("*_expect.csv"):
        expected = list(csv.reader(io.StringIO(path.read_text())))[1:]
        for rows in (
            indexed(str(path).replace("_expect.csv", ".parquet")),
            indexed(path, types=str),
        ):
            assert [["" if v is None else str(v) for v in row.values()] for row in rows] == expected


def test_batches_keep_dtypes_and_nulls_and_are_the_users_own(put):
    table = {
        "small": pa.array([1, 2, 3], pa.int8()),
        "big": pa.array([2**62 + 1, 5, None]),
        "vector": pa.array([[1, 2], [3, 4], [5, 6]], pa.list_(pa.float32(), 2)),
        "ragged": [[1], [2, 3], []],
        "nested": [{"x": 1}, {"x": 2}, {"x": 3}],
    }
    dataset = al.load(put("a.parquet", parquet_bytes(table, row_group_size=2)))
    for _ in range(2):
        first, second = dataset.batch(2)
        assert (first["small"].dtype, first["vector"].dtype) == (np.int8, np.float32)
        assert (first["big"].tolist(), second["big"]) == ([2**62 + 1, 5], [None])
        assert (first["ragged"], first["nested"]["x"].tolist()) == ([[1], [2, 3]], [1, 2])
        assert dataset[0]["vector"].tolist() == first["vector"][0].tolist() == [1, 2]
        first["vector"][:] = dataset[0]["vector"][:] = 0


def test_features_join_numbers_and_vectors(put):
    table = {"a": [1, None], "v": [[2.0, 3.0], [4.0, 5.0]], "y": [0, 1], "s": ["x", "y"]}
    path = put("a.parquet", parquet_bytes(table))
    [batch] = al.load(path, features=["a", "v"], label="y", columns=["s"]).batch(2)
    assert comparable(batch) == {
        "features": [[1, 2, 3], ["NaN", 4, 5]],
        "label": [0, 1],
        "s": ["x", "y"],
    }
    refused(path, "sample 0: the feature \"s\" holds 'x'", label="y")


def wide_file():
    rng = np.random.default_rng(0)
    table = {"n": rng.permutation(100_000), "unused": [rng.bytes(100) for _ in range(100_000)]}
    data = parquet_bytes(table, row_group_size=5000)
    metadata = pq.read_metadata(io.BytesIO(data))
    return data, sum(metadata.row_group(n).column(0).total_compressed_size for n in range(20))


def test_a_shuffled_epoch_reads_the_chosen_column_about_once(serve):
    data, chosen_bytes = wide_file()
    server = serve({"a.parquet": data})
    dataset = al.load(server.urls, columns=["n"], storage_options={"hedge": False})
    assert sorted(column(dataset.batch(500, shuffle=True))) == list(range(100_000))
    assert chosen_bytes < server.sent < 1.05 * chosen_bytes


async def test_concurrent_gets_share_a_read(serve):
    server = serve({"a.parquet": wide_file()[0]})
    async with al.load(server.urls, columns=["n"], storage_options={"hedge": False}) as dataset:
        before = len(server.requests)
        await asyncio.gather(*map(dataset.get, range(5000, 5100)))
        assert len(server.requests) == before + 1


def test_a_damaged_row_group_fails_its_own_rows(put):
    data = parquet_bytes({"n": range(30)}, row_group_size=10, write_page_checksum=True)
    chunk = pq.read_metadata(io.BytesIO(data)).row_group(1).column(0)
    damaged = bytearray(data)
    damaged[chunk.data_page_offset - 3] ^= 1
    path = put("a.parquet", damaged)
    refused(
        path, rf"a\.parquet: row group 1 is damaged.*from byte {chunk.dictionary_page_offset} on"
    )
    assert column(al.load(path).batch(7, on_error="skip")) == [*range(10), *range(20, 30)]


def test_no_flipped_bit_in_a_footer_crashes_or_changes_the_length(put):
    data = parquet_bytes(
        {"n": [1, None, 3, 4], "v": [["a"], [], None, ["b"]]}, row_group_size=2, store_schema=False
    )
    outcomes = run_script(f"""
        import pathlib
        path = pathlib.Path({str(put("a.parquet", data))!r})
        data, lengths = path.read_bytes(), set()
        for place in range(len(data) - 8 - int.from_bytes(data[-8:-4], "little"), len(data)):
            for bit in (2, 16):
                path.write_bytes(data[:place] + bytes([data[place] ^ bit]) + data[place + 1 :])
                try:
                    lengths.add(len(al.load(path)))
                except al.FormatError:
                    lengths.add(-1)
        print(sorted(lengths))
    """)
    assert outcomes == "[-1, 4]\n"


def test_partition_folders_are_columns_and_pandas_row_numbers_are_not(tmp_path):
    table = pa.table(
        {"x": [0.5, 1.5], "y": [7, 8], "to": ["a b", None], "__index_level_0__": [9, 3]}
    )
    pq.write_to_dataset(table, tmp_path / "run=1", partition_cols=["y", "to"])
    assert read(tmp_path / "run=1") == [
        {"x": 0.5, "y": 7, "to": "a b"},
        {"x": 1.5, "y": 8, "to": None},
    ]
    assert read(tmp_path / "run=1", columns=["y"]) == [{"y": 7}, {"y": 8}]


def test_tensors_keep_their_shape_and_invent_no_value(put):
    masks = np.arange(12).reshape(2, 2, 3) % 5 == 0
    kinds = pa.fixed_shape_tensor(pa.bool_(), [2, 3]), pa.fixed_shape_tensor(pa.int8(), [2])
    stored = masks.reshape(2, 6).tolist(), [[5, None], [None, 7]]
    columns = {
        name: pa.ExtensionArray.from_storage(kind, pa.array(values, kind.storage_type))
        for name, kind, values in zip("ab", kinds, stored, strict=True)
    }
    turned = np.arange(48).reshape(2, 2, 3, 4).transpose(0, 3, 1, 2)
    kind = pa.fixed_shape_tensor(pa.int64(), [2, 3, 4], permutation=[2, 0, 1])
    flat = pa.array(np.arange(48).reshape(2, 24).tolist(), kind.storage_type)
    columns["c"] = pa.ExtensionArray.from_storage(kind, flat)
    expected = [masks.tolist(), stored[1], turned.tolist()]
    rows = read(put("a.parquet", parquet_bytes(columns)))
    assert [[row[name] for row in rows] for name in "abc"] == expected


def test_repeated_strings_stay_small_in_memory(put):
    dataset = al.load(put("a.parquet", parquet_bytes({"s": ["x" * 10_000, None] * 5000})))
    before = pa.total_allocated_bytes()
    assert (dataset[0], dataset[1]) == ({"s": "x" * 10_000}, {"s": None})
    assert pa.total_allocated_bytes() - before < 5_000_000


def test_files_must_agree_on_their_class_names(put):
    paths = [
        put(
            f"{names[0]}.parquet",
            described({"y": [0]}, {"y": {"_type": "ClassLabel", "names": names}}),
        )
        for names in (["cat", "dog"], ["dog", "cat"])
    ]
    refused(paths, "other class names")


def test_hugging_faces_structs_are_decoded(put):
    pixels, other, sound = picture(90, 70), picture(5, 5, 1), io.BytesIO()
    soundfile.write(sound, np.full(80, 0.5), 8000, format="FLAC")
    png = encode(pixels, "PNG")
    put("images/other.png", encode(other, "PNG"))
    columns = {
        "image": [file(png, "images/other.png"), file(None, "images/other.png"), None],
        "several": [[file(png, "a"), file(png, "b")], [], None],
        "audio": [file(sound.getvalue(), "a.flac")] * 3,
        "label": [1, 0, 1],
    }
    features = {
        "image": {"_type": "Image"},
        "several": {"_type": "List", "feature": {"_type": "Image"}},
        "audio": {"_type": "Audio"},
        "label": {"_type": "ClassLabel", "names": ["cat", "dog"]},
    }
    for stored in (parquet_bytes(columns), described(columns, features)):
        rows = indexed(path := put("a.parquet", stored))
        assert comparable([row["image"] for row in rows]) == [pixels.tolist(), other.tolist(), None]
        assert comparable([row["several"] for row in rows]) == [[pixels.tolist()] * 2, [], None]
        assert rows[0]["audio"].samples.tolist() == [[0.5] * 80]
    assert al.load(path).classes == al.load(path)[1:].classes == ["cat", "dog"]
    moved = put("elsewhere/a.parquet", stored)
    assert al.load(moved, root=path.parent, image_mode="L")[1]["image"].shape == (5, 5, 1)


@pytest.mark.parametrize("where", ["../secret.png", "{}/secret.png", "http://127.0.0.1:9/a.png"])
def test_a_stored_path_cannot_lead_outside_the_root(where, put, tmp_path):
    put("secret.png", encode(picture(4, 4), "PNG"))
    stored = described(
        {"image": [file(None, where.format(tmp_path))]}, {"image": {"_type": "Image"}}
    )
    refused(put("data/a.parquet", stored), "outside .*root=")


@pytest.mark.parametrize("remote", [False, True])
def test_reading_one_row_and_ending_the_script_exits_cleanly(remote, put, serve):
    data = parquet_bytes({"n": np.arange(400_000)}, row_group_size=50_000)
    source = serve({"a.parquet": data}).urls[0] if remote else str(put("a.parquet", data))
    for call in ("al.load(%r).batch(1)", "al.load_stream(%r)") * 10:
        assert run_script(f"rows = iter({call % source}); print(np.sum(next(rows)['n']))") == "0\n"


def test_small_pngs_decoded_together_equal_those_decoded_alone(tmp_path):
    damage = st.none() | st.tuples(st.integers(0, 10**6), st.integers(1, 255))

    @given(st.integers(6, 20), st.booleans(), st.sampled_from(["RGB", "L", "RGBA", None]), damage)
    def check(side, grey, mode, change):
        images = [picture(side, side + 3, seed)[..., 0 if grey else slice(3)] for seed in range(3)]
        files = [bytearray(encode(image, "PNG")) for image in images]
        if change:
            files[1][change[0] % len(files[1])] ^= change[1]
        columns = {"image": [file(bytes(data), "a") for data in files]}
        (tmp_path / "a.parquet").write_bytes(described(columns, {"image": {"_type": "Image"}}))
        try:
            expected = [{"image": decode(data, mode).tolist()} for data in files]
        except al.FormatError:
            with pytest.raises(al.SampleError, match="sample 1"):
                indexed(tmp_path / "a.parquet", image_mode=mode)
        else:
            assert comparable(indexed(tmp_path / "a.parquet", image_mode=mode)) == expected

    check()


async def test_mnist_equals_the_original_files(data):
    def original(name, skip):
        return np.frombuffer(gzip.decompress((data / "mnist" / name).read_bytes())[skip:], np.uint8)

    images = original("t10k-images-idx3-ubyte.gz", 16).reshape(-1, 1, 28, 28)
    labels = original("t10k-labels-idx1-ubyte.gz", 8)
    dataset = al.MnistDataset(data / "mnist/mnist-test-hf.parquet")
    [batch] = [batch async for batch in dataset.batch(10_000)]
    assert (batch["label"].sum(), batch["image"].sum()) == (44_434, 264_923_200)
    assert batch["label"][:5].tolist() == [7, 2, 1, 0, 4]
    assert dataset.classes == list("0123456789")
    last = await dataset.read_batch(9850, 256)
    assert (last["image"].dtype, last["label"].dtype) == (np.float32, np.uint8)
    np.testing.assert_allclose(last["image"], images[9850:] / 255, atol=1e-7)
    assert last["label"].tolist() == labels[9850:].tolist()
    with pytest.raises(IndexError, match="10000"):
        await dataset.read_batch(10_000, 1)
    order = list(al.RandomSampler(10_000))[:256]
    for source in (dataset, al.load(data / "mnist", image_mode="L")):
        shuffled = await source.transform(al.ToTensor()).batch(256, shuffle=True).fetch_batch(0)
        np.testing.assert_allclose(shuffled["image"], images[order] / 255, atol=1e-6)
        assert shuffled["label"].tolist() == labels[order].tolist()


DIGIT = encode(picture(28, 28)[..., 0], "PNG")


def digits(files, labels=(1, 2), kind=None):
    struct = pa.struct({"bytes": kind or pa.large_binary()})
    return {"image": pa.array([{"bytes": data} for data in files], struct), "label": list(labels)}


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"image": digits([DIGIT])["image"]}, 'no column "label"'),
        ({"image": [DIGIT], "label": [1]}, 'column "image" must be a struct'),
        (digits(["a", "b"], kind=pa.string()), 'column "image" must be a struct with binary'),
        (digits([DIGIT] * 2, ["a", "b"]), 'column "label" must hold integers'),
        (digits([DIGIT] * 2, [1, 256]), 'sample 1: column "label" holds 256'),
        (digits([DIGIT] * 2, [1, None]), 'sample 1: column "label" holds None'),
        (digits([DIGIT, DIGIT[:200]]), 'sample 1: column "image"'),
        (digits([DIGIT, None]), 'sample 1: column "image"'),
        (digits([DIGIT, encode(picture(28, 30), "PNG")]), "sample 1: the image is 30x28"),
    ],
)
async def test_what_is_not_mnist_names_the_column_or_sample(columns, message, put):
    assert al.MnistDataset(put("good.parquet", parquet_bytes(digits([DIGIT] * 2))))[1]["label"] == 2
    with pytest.raises(al.FormatError, match=message):
        await al.MnistDataset(put("bad.parquet", parquet_bytes(columns))).read_batch(0, 2)


def test_a_null_among_floats_is_nan_in_an_array(put):
    table = {
        "x": pa.array([1, 2, None, 4], pa.float32()),
        "box": [{"w": 1.0}, {"w": 2.0}, {"w": None}, {"w": 4.0}],
        "vector": pa.array([[1], [2], [None], [4]], pa.list_(pa.float16(), 1)),
    }
    path = put("a.parquet", parquet_bytes(table))
    for data in (al.load(path), al.load_stream(path)):
        for batch, expected in zip(data.batch(2), [[1, 2], [np.nan, 4]], strict=True):
            np.testing.assert_array_equal(batch["x"], np.float32(expected), strict=True)
            np.testing.assert_array_equal(batch["box"]["w"], np.float64(expected), strict=True)
            np.testing.assert_array_equal(batch["vector"][:, 0], np.float16(expected), strict=True)


def test_int96_times_neither_wrap_round_nor_lose_their_nanoseconds(put):
    times = [datetime.datetime(9999, 12, 31), datetime.datetime(1, 1, 1), None]
    table = {
        "t": times,
        "list": [[t] for t in times],
        "ns": pa.array([1, 2, 3], pa.timestamp("ns")),
    }
    rows = indexed(put("a.parquet", parquet_bytes(table, use_deprecated_int96_timestamps=True)))
    assert [row["t"] for row in rows] == [row["list"][0] for row in rows] == times
    nanoseconds = [getattr(row["ns"], "asm8", row["ns"]) for row in rows]
    assert np.array(nanoseconds, "M8[ns]").astype(int).tolist() == [1, 2, 3]


def test_string_views_can_be_shuffled(put):
    path = put("a.parquet", parquet_bytes({"s": pa.array(list("abcdefgh"), pa.string_view())}))
    assert sorted(column(al.load(path).batch(8, shuffle=True), "s")) == list("abcdefgh")


@pytest.mark.parametrize("ending", ["parquet", "csv"])
def test_choosing_many_features_takes_work_in_proportion(ending, put):
    class Name(str):
        """Counts how often it is looked up or compared."""

        uses = 0

        def __hash__(self):
            Name.uses += 1
            return str.__hash__(self)

        def __eq__(self, other):
            Name.uses += 1
            return str.__eq__(self, other)

    names = [f"g{n}" for n in range(600)]
    data = parquet_bytes({name: [n] for n, name in enumerate(names)})
    text = f"{','.join(names)}\n{','.join(map(str, range(600)))}\n"
    path = put(f"a.{ending}", data if ending == "parquet" else text)
    sample = al.load(path, features=list(map(Name, names[1:])), label="g0")[0]
    assert sample["features"].tolist() == list(range(1, 600))
    assert Name.uses < 100 * len(names)
