"""What JSON and MessagePack share: fields of floats, and rows within one object."""

import gzip
import json

import pytest

import aioloader as al

msgpack = pytest.importorskip("msgpack")

LOADS = pytest.mark.parametrize("load", [al.load, al.load_stream])


@pytest.mark.parametrize("ending", ["jsonl", "msgpack"])
def test_a_streams_late_float_is_kept_and_named_and_can_be_declared(ending, put, caplog):
    pack = msgpack.packb if ending == "msgpack" else lambda row: f"{json.dumps(row)}\n".encode()
    paths = [
        put(f"{n}.{ending}", pack({"x": value, "in": {"y": value}, "n": n}) * 2)
        for n, value in enumerate([1, 2.5, 3.5])
    ]
    assert [row["x"] for row in al.load_stream(paths)] == [1, 1, 2.5, 2.5, 3.5, 3.5]
    assert caplog.text.count("Pass floats=['x', 'y']") == 1
    caplog.clear()
    batches = al.load_stream(paths, floats=["x", "y"]).batch(2)
    dtypes = [(b["x"].dtype, b["in"]["y"].dtype, b["n"].dtype) for b in batches]
    assert dtypes == [("f8", "f8", "i8")] * 3
    assert not caplog.text


@LOADS
@pytest.mark.parametrize("count", [0, 50, 3000])
def test_field_gives_the_rows_of_a_messagepack_map(load, count, put):
    rows = [{"n": n, "text": "x" * 500} for n in range(count)]
    whole = msgpack.packb({"a": rows, 1: 2, "in": {"data": rows, "b": rows}, "z": 1})
    for path in put("a.msgpack", whole), put("a.msgpack.gz", gzip.compress(whole, 1)):
        assert list(load(path, field=["in", "data"])) == rows


@LOADS
def test_a_messagepack_map_of_rows_is_not_taken_for_one_sample(load, put):
    value = {"data": [{"n": 1}, {"n": 2}], "version": 2}
    whole = msgpack.packb(value)
    path = put("a.msgpack", whole)
    with pytest.raises(al.FormatError, match='field="data" for 2 samples'):
        list(load(path))
    assert list(load(path, array=False)) == [value]
    assert list(load([path, put("b.msgpack", whole)])) == [value, value]
    for number, (data, field, problem) in enumerate(
        [
            (whole, "rows", "no map with an array"),
            (whole, "version", "no map with an array"),
            (whole[:-1], "data", "cut short"),
            (whole * 2, "data", "more follows"),
        ]
    ):
        with pytest.raises(al.FormatError, match=problem):
            list(load(put(f"{number}.msgpack", data), field=field))
