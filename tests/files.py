"""Files in each format, written by other code than ours, and ways to read them back."""

import io
import json
import struct
import tarfile

import numpy as np
import pytest

import aioloader as al
from aioloader.formats.custom import register_format


def need(module):
    return pytest.importorskip(module, reason=f"{module} is not installed")


def comparable(value):
    """Arrays as lists, and NaN as text, so that `==` works."""
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind not in "mM":
        return comparable(value.tolist())
    if isinstance(value, dict):
        return {key: comparable(part) for key, part in value.items()}
    if isinstance(value, list | tuple):
        return [comparable(part) for part in value]
    return "NaN" if isinstance(value, float) and value != value else value


def arrow_rows(table):
    """Arrow's own rows, made comparable, with NaN for a null in a column or a struct of floats."""
    types = need("pyarrow").types

    def filled(value, kind):
        if value is None:
            return np.nan if types.is_floating(kind) else None
        return (
            {f.name: filled(value[f.name], f.type) for f in kind}
            if types.is_struct(kind)
            else value
        )

    kind = need("pyarrow").struct(table.schema)
    return comparable([filled(row, kind) for row in table.to_pylist()])


def samples(data, **options):
    return [
        sample for batch in al.DataLoader(data, 97, collate_fn=list, **options) for sample in batch
    ]


def indexed(source, **options):
    return samples(al.load(source, **options))


def streamed(source, **options):
    return samples(al.load_stream(source, **options))


def read(source, **options):
    """The samples, which must be the same by index and in sequence."""
    found = comparable(indexed(source, **options))
    assert comparable(streamed(source, **options)) == found
    return found


def refused(source, match, **options):
    for way in (indexed, streamed):
        with pytest.raises(al.FormatError, match=match):
            way(source, **options)


def column(batches, name="n"):
    return [value for batch in batches for value in comparable(batch[name])]


def tar_bytes(members, format=tarfile.PAX_FORMAT):
    file = io.BytesIO()
    with tarfile.open(fileobj=file, mode="w", format=format) as archive:
        for name, data in members:
            info = tarfile.TarInfo(name)
            info.size, info.mtime = len(data), 1.5 if format == tarfile.PAX_FORMAT else 1
            archive.addfile(info, io.BytesIO(data))
    return file.getvalue()


def _masked_crc(data):
    crc = need("google_crc32c").value(data)
    return struct.pack("<I", (((crc >> 15) | (crc << 17)) + 0xA282EAD8) % 2**32)


def frame_header(length):
    return struct.pack("<Q", length) + _masked_crc(struct.pack("<Q", length))


def framed(records):
    return b"".join(frame_header(len(record)) + record + _masked_crc(record) for record in records)


def _varint(number):
    number %= 2**64
    return bytes([number]) if number < 128 else bytes([number % 128 + 128]) + _varint(number >> 7)


def _field(number, data):
    return _varint(number << 3 | 2) + _varint(len(data)) + data


def example(**features):
    """By the wire format and the field numbers of TensorFlow's example.proto and feature.proto."""
    need("google.protobuf")

    def feature(values):
        if isinstance(values[0], bytes):
            return _field(1, b"".join(_field(1, value) for value in values))
        if isinstance(values[0], float):
            return _field(2, _field(1, struct.pack(f"<{len(values)}f", *values)))
        return _field(3, _field(1, b"".join(map(_varint, values))))

    entries = (_field(1, name.encode()) + _field(2, feature(v)) for name, v in features.items())
    return _field(1, b"".join(_field(1, entry) for entry in entries))


def parquet_bytes(table, **options):
    file = io.BytesIO()
    table = need("pyarrow").table(table) if isinstance(table, dict) else table
    need("pyarrow.parquet").write_table(table, file, **options)
    return file.getvalue()


def arrow_bytes(table, framing="file", rows=None, **options):
    """`table` may also be a list of record batches."""
    pa, file = need("pyarrow"), io.BytesIO()
    table = pa.table(table) if isinstance(table, dict) else table
    table = pa.Table.from_batches(table) if isinstance(table, list) else table
    new = pa.ipc.new_file if framing == "file" else pa.ipc.new_stream
    with new(file, table.schema, options=pa.ipc.IpcWriteOptions(**options)) as writer:
        writer.write_table(table, rows)
    return file.getvalue()


def npz_bytes(save=np.savez, **arrays):
    save(file := io.BytesIO(), **arrays)
    return file.getvalue()


def npy_bytes(array):
    np.save(file := io.BytesIO(), array)
    return file.getvalue()


def hdf5_bytes(datasets, **options):
    with need("h5py").File(file := io.BytesIO(), "w") as root:
        for name, values in datasets.items():
            root.create_dataset(name, data=values, **options)
    return file.getvalue()


def _dicts(numbers, pad):
    return [{"n": n, "pad": "x" * pad} for n in numbers]


def _structured(numbers, pad):
    return np.array([(n, b"x" * pad) for n in numbers], [("n", "<i8"), ("pad", f"S{pad}")])


def _columns(numbers, pad):
    return {"n": np.array(numbers, np.int64), "pad": np.array(["x" * pad] * len(numbers), str)}


def sized(payloads):
    """A format of a user's: each record is its length in four bytes, and then JSON."""
    return b"".join(struct.pack("<I", len(payload)) + payload for payload in payloads)


def split_sized(data, start, final):
    return start + 4 + int.from_bytes(data[start : start + 4], "little")


def parse_sized(record):
    return json.loads(record[4:])


register_format("sized", ".sized", split=split_sized, parse=parse_sized)

WRITERS = {
    "csv": lambda ns, pad: ("n,pad\n" + "".join(f"{n},{'x' * pad}\n" for n in ns)).encode(),
    "jsonl": lambda ns, pad: "".join(json.dumps(row) + "\n" for row in _dicts(ns, pad)).encode(),
    "json": lambda ns, pad: json.dumps(_dicts(ns, pad), indent=1).encode(),
    "txt": lambda ns, pad: "".join(f"{n}{' ' * pad}\n" for n in ns).encode(),
    "msgpack": lambda ns, pad: b"".join(map(need("msgpack").packb, _dicts(ns, pad))),
    "mpk": lambda ns, pad: need("msgpack").packb(_dicts(ns, pad)),
    "tfrecord": lambda ns, pad: framed(example(n=[n], pad=[b"x" * pad]) for n in ns),
    "tar": lambda ns, pad: tar_bytes(
        member for n in ns for member in ((f"{n}.cls", b"%d" % n), (f"{n}.pad", b"x" * pad))
    ),
    "sized": lambda ns, pad: sized(json.dumps(row).encode() for row in _dicts(ns, pad)),
    "parquet": lambda ns, pad: parquet_bytes(
        {"n": np.array(ns, np.int64), "pad": ["x" * pad] * len(ns)}, row_group_size=4 + len(ns) // 9
    ),
    "arrow": lambda ns, pad: arrow_bytes(_columns(ns, pad), "stream", 4 + len(ns) // 9),
    "feather": lambda ns, pad: arrow_bytes(_columns(ns, pad), "file", 4 + len(ns) // 9),
    "npz": lambda ns, pad: npz_bytes(n=np.array(ns, int), pad=np.ones((len(ns), pad), "u1")),
    "npy": lambda ns, pad: npy_bytes(_structured(ns, pad)),
    "h5": lambda ns, pad: hdf5_bytes(
        {"n": np.array(ns, int), "pad": np.ones((len(ns), pad), "u1")}
    ),
}
RECORD_ENDINGS = list(WRITERS)[:9]


def numbered(ending, numbers, pad=3):
    """A file whose samples `number_of` turns back into these numbers."""
    return WRITERS[ending](list(numbers), pad)


def number_of(sample):
    [value] = [sample[name] for name in ("n", "cls", "text") if name in sample]
    return int(np.ravel(value)[0])


def numbers(data, **options):
    return list(map(number_of, samples(data, **options)))
