"""A training loop that is interrupted in every way that a real one can be."""

import asyncio
import json
import random
import time
from collections import Counter

import aioloader as al
from benchmarks.soak.scenarios import Scenario
from benchmarks.soak.sources import Glitch

_EPOCHS = 2


class Consumer:
    def __init__(self, scenario: Scenario, rng: random.Random, events: Counter[str]) -> None:
        self._scenario, self._rng, self._events = scenario, rng, events
        self._loader = scenario.loader(rng, ordered=True)

    async def run(self) -> None:
        for epoch in range(_EPOCHS):
            batches: list[dict] = []  # kept, so one that is overwritten is noticed
            while not await self._finishes(epoch, batches):
                await self._resume()
            self._scenario.check(epoch, batches)
            self._events.update(epochs=1, samples=sum(len(batch["label"]) for batch in batches))
        options = self._scenario.options
        if options["on_error"] == "skip" and not options["even"] and self._rng.random() < 0.5:
            unordered = self._scenario.loader(self._rng, ordered=False)
            self._scenario.check_unordered(0, [batch async for batch in unordered])
            self._events["unordered epochs"] += 1

    async def _finishes(self, epoch: int, batches: list[dict]) -> bool:
        if self._loader.epoch > epoch:
            return True
        try:
            if self._rng.random() < 0.2:
                return await asyncio.to_thread(self._blocking_loop, batches)
            return await self._async_loop(batches)
        except al.SampleError as error:
            if not isinstance(error.__cause__, Glitch):
                raise
            self._events["raised failures"] += 1
            return False

    def _blocking_loop(self, batches: list[dict]) -> bool:
        for batch in self._loader:
            batches.append(batch)
            if self._happens("breaks", 0.1):
                return False
        return True

    async def _async_loop(self, batches: list[dict]) -> bool:
        iterator = aiter(self._loader)
        while True:
            waiting = asyncio.ensure_future(anext(iterator, None))
            if self._rng.random() < 0.3:
                await asyncio.sleep(self._rng.choice([0, 0, 0.0003, 0.003]))
                self._events["cancellations"] += waiting.cancel()
            await asyncio.wait([waiting])
            if waiting.cancelled():
                continue
            if waiting.result() is None:
                return True
            batches.append(waiting.result())
            if self._happens("blocking steps", 0.1):
                time.sleep(0.01 * self._rng.random())  # noqa: ASYNC251
            if self._happens("breaks", 0.07):
                return False

    async def _resume(self) -> None:
        state = json.loads(json.dumps(self._loader.state_dict()))
        if self._happens("closes", 0.3):
            await self._loader.aclose()
        if self._happens("new loaders", 0.6):
            self._loader = self._scenario.loader(self._rng, ordered=True)
        self._loader.load_state_dict(state)
        self._events["resumes"] += 1

    def _happens(self, event: str, chance: float) -> bool:
        happens = self._rng.random() < chance
        self._events[event] += happens
        return happens
