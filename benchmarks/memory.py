"""Resident memory, each case in a process of its own. Linux only."""

import asyncio
import itertools
import multiprocessing
import re
import statistics
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import Image

import aioloader as al
from benchmarks import recipes
from benchmarks.harness import Row
from benchmarks.server import Conditions, serving

_MB = 1_000_000
_LIMIT = 300 * _MB
_FILES = 1_000_000


def _status(name: str) -> int:
    return 1024 * int(re.search(rf"{name}:\s*(\d+)", Path("/proc/self/status").read_text())[1])


class Heavy(al.Dataset):
    def __init__(self, stall: float) -> None:
        self.stall = stall

    def __len__(self) -> int:
        return 200

    async def get(self, index: int):
        await asyncio.sleep(self.stall if index == 0 else 0.001)
        return np.ones(20 * _MB, np.uint8)


def _growth_behind_a_stall() -> int:
    async def run() -> int:
        before = _status("VmRSS")
        async for _ in al.DataLoader(Heavy(stall=2), memory_limit=_LIMIT):
            pass
        return _status("VmHWM") - before

    return asyncio.run(run())


def _through_an_epoch(folder: str) -> tuple[int, int, int]:
    before = _status("VmRSS")
    dataset = al.ImageFolder(folder)
    assert len(dataset) == _FILES
    index = _status("VmRSS") - before
    resident = [_status("VmRSS") for _ in al.DataLoader(dataset, 1000, shuffle=True)]
    return index, resident[len(resident) // 10], resident[-1]


def _peak_over_a_stream(urls: tuple[str, ...] | None, length: int) -> int:
    if urls is None:
        documents = al.Stream(lambda: (np.arange(n % 2000) for n in itertools.count()))
        sources = [documents.map(np.flip).shuffle(1000), documents.filter(len)]
        stream = al.mix(sources, [3, 1], by="tokens").pack(1024)
    else:
        photos = al.mix([al.UrlDataset(urls).stream(shuffle=True)], on_exhausted="cycle")
        stream = photos.shuffle(500).transform(recipes.our_steps())
    delivered = sum(len(next(iter(batch.values()))) for batch in stream.take(length).batch(64))
    assert delivered == length
    return _status("VmHWM")


def streams(folder: Path, rounds: int) -> Iterator[Row]:
    def peak(*given) -> int:
        with multiprocessing.get_context("spawn").Pool(1) as process:
            return process.apply(_peak_over_a_stream, given)

    files = sorted(path for path in folder.rglob("*") if path.is_file())
    with serving(files, 5000, Conditions()) as (urls, _):
        for work, source, length in (
            ("photos over HTTP", urls, 2000),
            ("packed rows", None, 30_000),
        ):
            pairs = [
                (peak(source, length), peak(source, 10 * length)) for _ in range(min(rounds, 3))
            ]
            short, long = (statistics.median(peaks) / _MB for peaks in zip(*pairs, strict=True))
            ratios = sorted(later / first for first, later in pairs)
            yield Row(
                f"a stream of {10 * length:,} {work} / of {length:,}: peak memory",
                f"{long:.0f} MB; {short:.0f} MB",
                statistics.median(ratios),
                (ratios[0], ratios[-1]),
            )


def limits() -> Iterator[Row]:
    context = multiprocessing.get_context("spawn")
    with context.Pool(1) as process:
        growth = process.apply(_growth_behind_a_stall)
    figures = f"{growth / _MB:.0f} MB at the peak"
    yield Row("20 MB samples behind a stall / 300 MB limit", figures, growth / _LIMIT)

    with tempfile.TemporaryDirectory() as scratch, context.Pool(1) as process:
        # A thousand links to one folder of a thousand files.
        files, root = Path(scratch, "files"), Path(scratch, "root")
        files.mkdir()
        root.mkdir()
        for number in range(1000):
            Image.new("RGB", (8, 8)).save(files / f"image_{number:08d}.jpg")
            (root / f"n{number:08d}").symlink_to(files)
        index, early, late = process.apply(_through_an_epoch, [str(root)])
    figures = (
        f"index {index / _FILES:.0f} bytes a file; {early / _MB:.0f} MB, then {late / _MB:.0f} MB"
    )
    yield Row("a million files: memory at the end / at a tenth", figures, late / early)
