"""TFRecord and MessagePack."""

import gzip
import json
import struct
import zlib

import numpy as np
import pytest

import aioloader as al
from tests.files import comparable, example, frame_header, framed, indexed, need, read, refused
from tests.support import encode, picture


def test_features_are_arrays_unless_named(put):
    pixels = picture(5, 6)
    record = example(id=[-(2**63)], x=[0.5, 2.0], raw=[b"a\0\0"], png=[encode(pixels, "PNG")])
    path = put("a.tfrecord", framed([record]))
    [sample] = indexed(path, columns=["id", "x", "raw"])
    assert comparable(sample) == {"id": [-(2**63)], "x": [0.5, 2.0], "raw": [b"a\0\0"]}
    assert (sample["id"].dtype, sample["x"].dtype) == (np.int64, np.float32)
    [named] = read(path, scalars=["id", "raw"], images=["png"])
    assert named == {"id": -(2**63), "png": pixels.tolist(), "raw": b"a\0\0", "x": [0.5, 2.0]}
    assert read(path, raw=True) == [{"bytes": record}]
    refused(path, '"x" is among scalars, but holds 2', scalars=["x"])
    refused(path, 'no feature "jpg"', images=["jpg"])
    refused(path, '"x" is among images', images=["x"])


def test_every_flipped_bit_is_caught_by_a_crc(put):
    first, second = framed([example(n=[1])]), framed([example(n=[2])])
    for place in range(len(second)):
        damaged = bytearray(second)
        damaged[place] ^= 1 << place % 8
        refused(put("a.tfrecord", first + damaged), f"record 1 at byte {len(first)}: .*CRC")


def test_a_huge_declared_size_is_refused_from_the_header(put):
    refused(put("a.tfrecord", frame_header(2**60) + bytes(2**21)), "max_record_bytes")
    need("msgpack")
    refused(
        put("a.msgpack", b"\x01\xdb\xff\xff\xff\xff" + bytes(2**21)),
        "record 1 at byte 1: .*max_record_bytes",
    )


def test_a_length_that_looks_like_gzip_is_not_taken_for_it(put):
    path = put("a.tfrecord", framed([bytes(0x088B1F)]))
    assert path.read_bytes().startswith(b"\x1f\x8b\x08")
    assert read(path, raw=True) == [{"bytes": bytes(0x088B1F)}]


def unframed(data):
    data = gzip.decompress(data) if data.startswith(b"\x1f\x8b") else data
    while data:
        [size] = struct.unpack_from("<Q", data)
        yield data[12 : 12 + size]
        data = data[16 + size :]


def test_real_tfrecords_hold_their_published_values(data):
    need("google_crc32c")
    folder = data / "tfrecord"
    for name in ("example", "sequence_example"):
        found = read(folder / f"torchdata/{name}.tfrecord")
        assert [row["x_float"] for row in found] == np.arange(40).reshape(4, 10).tolist()
    assert found[0]["x_byte_seq"] == [[b"test str"]] * len(found[0]["x_float_seq"])
    assert len(al.load(folder / "tfx_mnist")) == 1000
    for path in [folder / "tfx_mnist/mnist.tfrecord", *folder.glob("tfx_penguin/*/*/*")]:
        for record, sample in zip(unframed(path.read_bytes()), indexed(path), strict=True):
            # Written out again by the tests' own encoder, each feature is in the stored record.
            for name, values in sample.items():
                assert example(**{name: values.tolist()})[-4 * values.size :] in record
    for path in (folder / "nucleus").iterdir():
        assert [row["bytes"] for row in read(path, raw=True)] == list(unframed(path.read_bytes()))
        refused(path, "raw=True")


def test_msgpack_is_a_sequence_or_one_array(put):
    packb = need("msgpack").packb
    rows = [{1: "one", "b": b"\0"}, {2: [2.5, None]}]
    assert read(put("a.msgpack", b"".join(map(packb, rows)))) == rows
    assert read(put("a.msgpack", packb(rows))) == rows
    assert read(put("a.msgpack", packb([1, 2]) + packb([3]))) == [{"value": [1, 2]}, {"value": [3]}]
    assert read(put("a.msgpack", packb([1, 2])), array=False) == [{"value": [1, 2]}]
    shards = put("a.msgpack", packb([1, 2]) * 2), put("b.msgpack", packb([1, 2]))
    assert read(shards) == [{"value": [1, 2]}] * 3
    refused(put("a.msgpack", packb(["x" * 300_000]) * 2), "more follows the array.*array=False")
    refused(put("a.msgpack", b"\x01\xc1"), "record 1 at byte 1: it is not valid")


def test_msgpack_nesting_has_an_adjustable_limit(put):
    need("msgpack")

    def nested(depth):
        return put("deep.msgpack", b"\x81\x01" + b"\x91" * (depth - 1) + b"\x01")

    assert len(read(nested(100))) == len(read(nested(150), max_depth=150)) == 1
    for depth in (101, 1_000_000):
        refused(nested(depth), "max_depth=100")


def test_every_encoding_in_the_msgpack_suite_gives_its_value(data, put):
    msgpack = need("msgpack")
    suite = json.loads((data / "msgpack/msgpack-test-suite.json").read_bytes())

    def unhex(text):
        return bytes.fromhex(text.replace("-", ""))

    convert = {
        "bignum": int,
        "binary": unhex,
        "timestamp": lambda pair: msgpack.Timestamp(*pair),
        "ext": lambda pair: msgpack.ExtType(pair[0], unhex(pair[1])),
    }
    encodings, expected = [], []
    for case in (case for cases in suite.values() for case in cases):
        kind = min(case.keys() - {"msgpack"})
        encodings += [b"\x81\xa1v" + unhex(text) for text in case["msgpack"]]
        expected += [{"v": convert.get(kind, lambda v: v)(case[kind])}] * len(case["msgpack"])
    assert len(expected) > 200
    assert indexed(put("suite.msgpack", b"".join(encodings))) == expected
    path = data / "msgpack/version_index.msgpack"
    assert read(path) == [msgpack.unpackb(path.read_bytes())]


@pytest.mark.parametrize("name", ["a.tfrecord", "a.tfrecord.zz"])
def test_a_zlib_tfrecord_is_read_whole_or_refused(name, put):
    records = [bytes([n]) * 50_000 for n in range(12)]
    data = zlib.compress(framed(records[:8]), 1) + zlib.compress(framed(records[8:]))
    assert [row["bytes"] for row in read(put(name, data), raw=True)] == records
    refused(put(name, zlib.compress(b"")), "unpacks to nothing", raw=True)
    assert read(put(name, zlib.compress(b"")), raw=True, allow_empty=True) == []
    refused(put(name, data[:-3]), "truncated: its zlib data", raw=True)
    refused(put(name, data[:-1] + bytes([data[-1] ^ 1])), "damaged", raw=True)


def test_a_msgpack_field_with_a_float_anywhere_is_float64_in_every_batch(put):
    values = [1] * 100 + [None] * 50 + [0.5] * 50
    path = put("a.msgpack", need("msgpack").packb([{"x": value} for value in values]))
    for data in (al.load(path), al.load_stream(path)):
        for batch, part in zip(data.batch(50), np.float64(values).reshape(4, 50), strict=True):
            np.testing.assert_array_equal(batch["x"], part, strict=True)
