"""Arrow files against bare pyarrow, and data frames against bare NumPy."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import aioloader as al
from benchmarks.harness import Row, alternate_in_processes, contender, ratio_row
from benchmarks.table_streams import BATCH, documents, mixed


def vectors(count: int = 200_000) -> dict:
    import pyarrow as pa

    values = np.random.default_rng(0).random(count * 128, np.float32)
    return {"id": np.arange(count), "vector": pa.FixedSizeListArray.from_arrays(values, 128)}


# The framing, the rows in a record batch and the compression, as those writers choose them.
WRITERS = {"as datasets saves": ("stream", 1000, None), "as Feather": ("file", 65_536, "lz4")}
TABLES = {
    "numbers and short text": mixed,
    "documents of 1 KB": documents,
    "vectors of 128 floats": vectors,
}


def write(table, path: str, framing: str, rows: int, compression: str | None) -> None:
    import pyarrow as pa

    options = pa.ipc.IpcWriteOptions(compression=compression)
    with getattr(pa.ipc, f"new_{framing}")(path, table.schema, options=options) as writer:
        writer.write_table(table, rows)


def bare(path: str, framing: str) -> Iterator[dict]:
    """The same batches, of writable arrays and lists of text, from a memory map, unvalidated."""
    import pyarrow as pa

    def values(column):
        if pa.types.is_string(column.type):
            return column.to_pylist()
        if pa.types.is_fixed_size_list(column.type):
            return values(column.flatten()).reshape(len(column), -1)
        return column.to_numpy(zero_copy_only=False, writable=True)

    with pa.memory_map(path) as file:
        batches = reader = getattr(pa.ipc, f"open_{framing}")(file)
        if framing == "file":
            batches = map(reader.get_batch, range(reader.num_record_batches))
        for stored in batches:
            for start in range(0, len(stored), BATCH):
                batch = stored.slice(start, BATCH)
                yield dict(zip(batch.schema.names, map(values, batch.columns), strict=True))


def loaded(path: str):
    return al.load(path).batch(BATCH)


def in_order(rounds: int) -> Iterator[Row]:
    import pyarrow as pa

    for name, make in TABLES.items():
        table = pa.table(make())
        for writer, (framing, *options) in WRITERS.items():
            with tempfile.TemporaryDirectory() as scratch:
                write(table, path := str(Path(scratch, "table.arrow")), framing, *options)
                contenders = {
                    "aioloader": contender(loaded, path),
                    "pyarrow": contender(bare, path, framing, fresh=True),
                }
                seconds = alternate_in_processes(contenders, rounds)
            yield ratio_row(
                f"Arrow in order, {name}, {writer}", seconds, "pyarrow", samples=len(table)
            )


_FRAME_ROWS = 500_000


def _frame():
    import pandas as pd

    random = np.random.default_rng(0)
    frame = pd.DataFrame(random.random((_FRAME_ROWS, 20))).add_prefix("x")
    return frame.assign(y=random.integers(0, 2, _FRAME_ROWS))


def _loaded_frame():
    return al.load(_frame(), label="y").batch(BATCH, shuffle=True)


class _Indexed:
    def __init__(self) -> None:
        frame = _frame()
        self._x = np.ascontiguousarray(frame.drop(columns="y").to_numpy(np.float32))
        self._y = frame["y"].to_numpy()

    def __iter__(self):
        for rows in np.split(
            np.random.default_rng().permutation(_FRAME_ROWS), _FRAME_ROWS // BATCH
        ):
            yield {"features": self._x[rows], "label": self._y[rows]}


def frames(rounds: int) -> Iterator[Row]:
    contenders = {"aioloader": contender(_loaded_frame), "NumPy": contender(_Indexed)}
    seconds = alternate_in_processes(contenders, rounds)
    yield ratio_row("a pandas frame, shuffled", seconds, "NumPy", samples=_FRAME_ROWS)
