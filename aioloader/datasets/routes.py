"""The way from a view to the dataset that holds a sample."""

import asyncio
import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

from aioloader.caching.cache import FolderCache
from aioloader.caching.reader import FolderLayer
from aioloader.datasets.context import ReadContext
from aioloader.datasets.copies import private_copy
from aioloader.datasets.exploring.lineage import selected_fields
from aioloader.datasets.lifecycle import guards
from aioloader.datasets.sample_cache import CacheLayer, SampleCache
from aioloader.runtime import loops
from aioloader.runtime.threads import shared_pool
from aioloader.sampling.seeds import sample_generator
from aioloader.stages.finish import Finisher
from aioloader.stages.item import Item
from aioloader.stages.links import LinkReader
from aioloader.stages.replies import unwrap
from aioloader.transforms.base import Transform
from aioloader.transforms.chain import Chain


class Route(NamedTuple):
    """A dataset that really holds samples, and the steps that views have put after it."""

    source: Any
    chain: Chain
    cache: CacheLayer | FolderLayer | None = None
    """A cache, which comes between the two."""

    def then(self, steps: Sequence[Transform]) -> "Route":
        """With further steps. If they bring a leading `Select`, only its fields are read."""
        source, chain = self.source, Chain((*self.chain.steps, *steps))
        names = None if selected_fields(self.chain.steps) else selected_fields(chain.steps)
        if names and self.cache is None:  # other views may take other fields from a cache
            source = source._narrowed_to_fields(names)
        return Route(source, chain, self.cache)

    def all_steps(self) -> tuple[Transform, ...]:
        """With those whose results a cache keeps."""
        steps, layer = self.chain.steps, self.cache
        while layer is not None:
            steps = (*(layer.chain.steps if layer.chain else ()), *steps)
            layer = layer.beneath if isinstance(layer, CacheLayer) else None
        return steps

    def through(self, cache: SampleCache, number: int, deterministic: bool) -> "Route":
        """With the chain cut in two: what is done once and kept, and what is done each time."""
        steps = self.chain.steps
        fixed = list(itertools.takewhile(lambda step: step._repeats(deterministic), steps))
        # Trailing arithmetic is nearly free in collate, and would make images four times as large.
        decodes = any(step._decodes for step in fixed)
        kept = Chain(fixed).tail_start if decodes else 0
        before = Chain(steps[:kept]) if decodes else None
        layer = CacheLayer(cache, number, before, self.cache)
        return Route(self.source, Chain(steps[kept:]), layer)

    def through_folder(self, cache: FolderCache, number: int, deterministic: bool) -> "Route":
        """It takes the place of earlier caches, whose samples may be older than their files."""
        steps = Chain(self.all_steps()).steps
        fixed = list(itertools.takewhile(lambda step: step._repeats(deterministic), steps))
        kept = Chain(fixed).tail_start
        layer = FolderLayer(cache, number, Chain(steps[:kept]), self.source)
        return Route(self.source, Chain(steps[kept:]), layer)

    async def fetch(self, item: Item, finish: bool, draws: tuple[int, int, int]) -> Any:
        """One sample, outside a loader. `draws` are its seed, epoch and position."""
        self.source._require_fetch()
        context = ReadContext(asyncio.get_running_loop())
        reader = self.source._reader(context)
        if self.cache is None:
            await reader.fetch([item])
        else:  # others may wait for this fetch, so it must go on while the caller's loop is blocked
            home = guards.home_loop(self.source, context.callers_loop)
            await loops.run_on(home, self.cache.reader(reader, None).fetch([item]))
            if isinstance(self.cache, FolderLayer):  # torch would write through a read-only array
                item.value = private_copy(item.value)
        item.measure()
        await LinkReader(lambda _: sample_generator(*draws)).fetch([item])
        if self.chain.steps or (finish and item.encoded):
            await shared_pool.run(Finisher(lambda _: sample_generator(*draws)).finish, [item])
        return unwrap(item.outcome)
