"""Scenarios one after another, with what the process holds between them."""

import asyncio
import gc
import random
import threading
from collections import Counter
from collections.abc import AsyncIterator, Iterable
from typing import NamedTuple

import psutil

from benchmarks.soak.consumer import Consumer
from benchmarks.soak.scenarios import Scenario
from benchmarks.soak.sources import built_in

HANG_SECONDS = 90


class Usage(NamedTuple):
    mebibytes: float
    threads: int
    descriptors: int
    children: int


async def soak(seeds: Iterable[int], events: Counter[str]) -> AsyncIterator[int]:
    """Gives each seed once its scenario has passed."""
    async with built_in() as datasets:
        for seed in seeds:
            rng = random.Random(seed)
            scenario = Scenario.draw(rng, datasets)
            try:
                async with asyncio.timeout(HANG_SECONDS):
                    await Consumer(scenario, rng, events).run()
            except Exception as error:
                error.add_note(f"With seed {seed}: {scenario}")
                raise
            del scenario
            yield seed


async def usage() -> Usage:
    """Once what was dropped has been collected, and has had time to end."""
    for _ in range(2):
        gc.collect()
        await asyncio.sleep(0.2)
    process = psutil.Process()
    held = process.memory_info().rss / 2**20, threading.active_count(), process.num_fds()
    return Usage(*held, len(process.children()))
