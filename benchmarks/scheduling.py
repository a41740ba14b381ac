"""The engine alone: a trivial `get`, finding concurrency, and overlap with a blocking step."""

import asyncio
import statistics
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import aioloader as al
from benchmarks import recipes
from benchmarks.harness import Row, alternate, ratio_row, timed

_SAMPLES = 50_000


class Trivial(al.Dataset):
    def __len__(self) -> int:
        return _SAMPLES

    async def get(self, index: int):
        return {"x": index, "y": 0.5}


class Sleepy(al.Dataset):
    in_flight = most_in_flight = 0

    def __len__(self) -> int:
        return 10**7

    async def get(self, index: int):
        self.in_flight += 1
        self.most_in_flight = max(self.most_in_flight, self.in_flight)
        try:
            await asyncio.sleep(0.05)
        finally:
            self.in_flight -= 1
        return index


def trivial_get(rounds: int) -> Iterator[Row]:
    get = partial(Trivial.get.__wrapped__, Trivial())  # the user's function, with nothing of ours

    async def ours(batch_size: int) -> None:
        loader = al.DataLoader(Trivial(), batch_size)
        assert sum([len(batch["x"]) async for batch in loader]) == _SAMPLES

    async def bare(batch_size: int) -> None:
        for start in range(0, _SAMPLES, batch_size):
            await asyncio.gather(*map(get, range(start, min(start + batch_size, _SAMPLES))))

    for size in (32, 256):
        contenders = {
            "aioloader": timed(lambda size=size: asyncio.run(ours(size))),
            "asyncio.gather": timed(lambda size=size: asyncio.run(bare(size))),
        }
        seconds = alternate(contenders, rounds)
        yield ratio_row(f"trivial get, batch {size}", seconds, "asyncio.gather", samples=_SAMPLES)


def tuner(rounds: int) -> Iterator[Row]:
    async def two_seconds() -> tuple[int, float]:
        dataset, started, reached = Sleepy(), time.perf_counter(), float("inf")
        async with al.DataLoader(dataset, 64) as loader:
            async for _ in loader:
                if (elapsed := time.perf_counter() - started) > 2:
                    break
                most = dataset.most_in_flight
                reached = min(reached, elapsed) if most >= 250 else reached
        return most, reached

    counts, times = zip(*(asyncio.run(two_seconds()) for _ in range(rounds)), strict=True)
    figures = f"250 in flight after {statistics.median(times):.2f} s"
    yield Row("50 ms get: in flight by 2 s, worst round", figures, min(counts))


def overlap(folder: Path, rounds: int) -> Iterator[Row]:
    photos = recipes.ours(folder).dataset
    loader = al.DataLoader(al.concat([photos] * 4), recipes.BATCH, shuffle=True)

    async def epoch(step_seconds: float) -> float:
        started = time.perf_counter()
        async for _ in loader:
            time.sleep(step_seconds)  # noqa: ASYNC251  a training step does block the loop
        return time.perf_counter() - started

    asyncio.run(epoch(0))
    seconds: dict[str, list[float]] = {"aioloader": [], "the longer alone": []}
    for _ in range(rounds):
        loading = asyncio.run(epoch(0))
        step = loading / len(loader)
        stepping = timed(lambda step=step: [time.sleep(step) for _ in range(len(loader))])()
        seconds["the longer alone"].append(max(loading, stepping))
        seconds["aioloader"].append(asyncio.run(epoch(step)))
    yield ratio_row("photos beside a blocking step", seconds, "the longer alone", of_time=True)
