"""This checkout against another, such as the commit before a change, on aioloader's own work."""

import asyncio
import os
import tempfile
import time
from collections.abc import Iterator
from functools import cache, partial
from pathlib import Path

import numpy as np

import aioloader as al
from benchmarks import augmentation, formats, photos, processes, recipes, remote_recipes
from benchmarks.harness import Row, alternate_in_processes, contender, ratio_row
from benchmarks.scheduling import Trivial
from benchmarks.server import Conditions, serving

_PHOTOS = 2000


def _async_epochs(make, count: int) -> float:
    async def epochs() -> float:
        loader, started = make(), time.perf_counter()
        for _ in range(count):
            async for _ in loader:
                pass
        return time.perf_counter() - started

    return asyncio.run(epochs())


def _trivial(batch_size: int) -> al.DataLoader:
    return al.DataLoader(Trivial(), batch_size)


@cache
def _arrays() -> al.DataLoader:
    rng = np.random.default_rng(0)
    features, labels = rng.random((60_000, 784), np.float32), rng.integers(10, size=60_000)
    return al.DataLoader(al.TensorDataset(features, labels), 256, shuffle=True)


def _mapped_stream() -> al.DataLoader:
    return al.Stream(range(50_000)).map(abs).shuffle(1000).batch(64)


def _packed_stream() -> al.DataLoader:
    documents = al.Stream(lambda: (np.arange(n % 500) for n in range(20_000)))
    return al.mix([documents, documents.shuffle(100)]).pack(512, eos=0).batch(16)


def _clips(folder: Path):
    return (batch for _ in range(10) for batch in augmentation._our_speech(folder, None))


def _workloads(folder: Path, scratch: Path, urls: tuple[str, ...]) -> dict[str, partial]:
    import pyarrow as pa
    import pyarrow.parquet as pq

    (linked := scratch / "photos").mkdir()
    photos.repeat_by_links(folder, linked, _PHOTOS)
    shards = formats.write_shards(folder, scratch)
    rng, parquet, csv = np.random.default_rng(0), f"{scratch}/a.parquet", f"{scratch}/a.csv"
    columns = {f"x{n}": rng.standard_normal(4_000_000, np.float32) for n in range(16)}
    pq.write_table(pa.table(columns), parquet, row_group_size=100_000)
    formats.write_trips(csv, 100_000, 6)
    formats._write_digits(digits := scratch / "digits.parquet")
    (clips := scratch / "clips").mkdir()
    augmentation._write_clips(clips)
    return {
        "photos": contender(recipes.ours, linked),
        "HTTP": contender(remote_recipes.ours, urls),
        "first batch": partial(photos._time_to_first_batch, partial(recipes.ours, folder)),
        "trivial get, batch 32": partial(_async_epochs, partial(_trivial, 32), 2),
        "trivial get, batch 256": partial(_async_epochs, partial(_trivial, 256), 2),
        "array gather": partial(_async_epochs, _arrays, 10),
        "builder's chain": contender(augmentation._our_photos, folder, True),
        "tar": contender(formats._our_shards, shards, False),
        "tar, streamed": contender(formats._our_shards, shards, True),
        "Parquet": contender(formats._our_table, parquet, fresh=True),
        "CSV": contender(formats._our_csv, csv, "loaded", fresh=True),
        "CSV, streamed": contender(formats._our_csv, csv, "streamed", fresh=True),
        "MNIST": contender(formats._our_mnist, digits, fresh=True),
        "log-mels": contender(_clips, clips, fresh=True),
        "processes": contender(processes._ours, "process"),
        "a mapped stream": contender(_mapped_stream),
        "a packed stream": contender(_packed_stream),
    }


def against_checkout(folder: Path, rounds: int) -> Iterator[Row]:
    """`OTHER_CHECKOUT` names the other's folder, and `ONLY` may list rows, between semicolons."""
    if not (other := os.environ.get("OTHER_CHECKOUT")):
        return
    files, only = sorted(folder.glob("*/*")), os.environ.get("ONLY")
    with (
        tempfile.TemporaryDirectory() as scratch,
        serving(files, _PHOTOS, Conditions()) as (urls, _),
    ):
        for name, work in _workloads(folder, Path(scratch), urls).items():
            if only is None or name in only.split(";"):
                contenders = {"aioloader": work, "the other": work}
                seconds = alternate_in_processes(contenders, rounds, {"the other": other})
                yield ratio_row(name, seconds, "the other")
