"""Time and memory for each format, at one size and at ten times that."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import threading
import time
import tracemalloc
from collections.abc import Iterator

import aioloader as al
from benchmarks.harness import Row

# Rows at the smaller size. Each is enough for several blocks, so that buffers are already full.
_ROWS = {
    "csv": 200_000,
    "jsonl": 200_000,
    "json": 200_000,
    "txt": 200_000,
    "msgpack": 200_000,
    "tfrecord": 100_000,
    "tar": 60_000,
    "parquet": 500_000,
    "npy": 500_000,
    "h5": 500_000,
}
_PAD = 60


def _write(path: str, ending: str, rows: int) -> None:
    from tests import files

    with open(path, "wb") as file:
        if ending == "parquet":
            table = {"n": range(rows), "pad": [f"{n:0{_PAD}}" for n in range(rows)]}
            file.write(files.parquet_bytes(table, row_group_size=20_000))
        else:
            file.write(files.numbered(ending, range(rows), _PAD))


def _private_bytes() -> int:
    """Without the pages of mapped files, which are the system's cache."""
    import psutil

    memory = psutil.Process().memory_info()
    return memory.rss - getattr(memory, "shared", 0)


def _measure(path: str, way: str) -> None:
    """In a process of its own. The clock starts once a first batch has imported all it needs."""
    next(iter(al.load_stream(path).batch(256)))
    peak, done = 0, threading.Event()

    def watch() -> None:
        nonlocal peak
        while not done.wait(0.01):
            peak = max(peak, _private_bytes())

    (watcher := threading.Thread(target=watch)).start()
    started = time.perf_counter()
    data = al.load_stream(path) if way == "streamed" else al.load(path)
    for _ in data.batch(256, shuffle=way == "shuffled"):
        pass
    seconds = time.perf_counter() - started
    done.set()
    watcher.join()
    print(json.dumps([seconds, peak]))


def _run(path: str, way: str) -> tuple[float, int]:
    with tempfile.TemporaryDirectory() as cache:
        command = [sys.executable, "-m", __name__, path, way]
        return json.loads(
            subprocess.check_output(command, env=os.environ | {"AIOLOADER_CACHE": cache})
        )


def _bytes_held_once_open(path: str) -> int:
    tracemalloc.start()
    len(dataset := al.load(path))
    held, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    del dataset
    return held


def indexes() -> Iterator[Row]:
    """Live allocations. Resident memory also has what the allocator keeps for itself."""
    for ending in _ROWS:
        with tempfile.TemporaryDirectory() as scratch, tempfile.TemporaryDirectory() as cache:
            os.environ["AIOLOADER_CACHE"], held = cache, []
            for rows in (19_999, 20_000, 200_000):  # the first does the imports
                _write(path := f"{scratch}/{rows}.{ending}", ending, rows)
                held.append(_bytes_held_once_open(path))
        sizes = f"{held[1] / 1024:.0f} KiB; {held[2] / 1024:.0f} KiB"
        yield Row(f"{ending}: index bytes a record", sizes, (held[2] - held[1]) / 180_000)


def tenfold(rounds: int) -> Iterator[Row]:
    for ending, rows in _ROWS.items():
        with tempfile.TemporaryDirectory() as scratch:
            paths = [f"{scratch}/{name}.{ending}" for name in ("small", "large")]
            for path, count in zip(paths, (rows, 10 * rows), strict=True):
                _write(path, ending, count)
            for way in ("shuffled", "streamed" if rows < 500_000 else "in order"):
                pairs = [[_run(path, way) for path in paths] for _ in range(rounds)]
                (short, low), (long, high) = (
                    map(statistics.median, zip(*runs, strict=True))
                    for runs in zip(*pairs, strict=True)
                )
                times = f"{short / rows * 1e6:.2f} us; {long / rows * 1e5:.2f} us"
                yield Row(f"{ending}, {way}: time a sample", times, long / short / 10)
                sizes = f"{low / 2**20:.0f} MiB; {high / 2**20:.0f} MiB"
                yield Row(f"{ending}, {way}: bytes a record", sizes, (high - low) / (9 * rows))


if __name__ == "__main__":
    _measure(*sys.argv[1:])
