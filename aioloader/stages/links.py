"""Fetching links: encoded values that name a remote file, of which a chain may need only a part.

Which part depends on the sample's draws, and a stream's are known only once the sample has its
place. So links are fetched apart from their samples, just before decoding. The draws are made on a
generator of their own, which the steps' one then repeats.
"""

import asyncio
import heapq
import itertools
from collections.abc import Callable, Sequence
from typing import Any

from aioloader.runtime.tasks import all_or_none
from aioloader.sample import LINKED, map_values
from aioloader.stages.fetch import Fetcher
from aioloader.stages.item import Item
from aioloader.stages.readers import Reader, make_tuner
from aioloader.stages.replies import unwrap
from aioloader.stages.resources import Resources
from aioloader.transforms.base import Rng
from aioloader.transforms.links import is_link, links_used


class LinkReader(Reader):
    """`rng_for` makes an item's generator anew at each call."""

    remote, start_concurrency = True, 64

    def __init__(self, rng_for: Callable[[Item], Rng] = lambda _: None) -> None:
        self._rng_for = rng_for

    async def fetch(self, items: Sequence[Item]) -> None:
        """It passes over those that hold no link."""
        linked = [item for item in items if item.encoded == LINKED and item.error is None]
        if len(linked) == 1:  # a task of its own would not be the lane
            await self._fetch(linked[0])
        elif linked:
            await all_or_none([asyncio.create_task(self._fetch(item)) for item in linked])

    async def _fetch(self, item: Item) -> None:
        try:
            fetched = {
                id(link): await link._fetch(head, self._rng_for(item))
                for link, head in links_used(item.chain, item.value)
            }
        except Exception as error:
            item.fail(error, "fetch")
            return
        # A link that the chain drops becomes None.
        item.value = map_values(item.value, lambda v: fetched.get(id(v)) if is_link(v) else v)
        item.measure()


async def with_links_fetched(sample: Any) -> Any:
    """Each whole, so that decoding the sample won't wait for the network."""
    item = Item(0, 0, value=sample)
    item.measure()
    await LinkReader().fetch([item])
    return unwrap(item.outcome)


class LinkStage:
    """The `Demand` for a run's links, oldest batch first. It lives on the background loop."""

    def __init__(
        self, reader: LinkReader, resources: Resources, forward: Callable[[list[Item]], None]
    ) -> None:
        self._reader, self._resources, self._forward = reader, resources, forward
        self._budget, self._meters = resources.budget, resources.meters
        self._waiting: list[tuple[int, int, Item]] = []
        self._tickets = itertools.count()
        self._needed = asyncio.Event()

    def divert(self, items: list[Item]) -> list[Item]:
        """Takes those that hold links, and gives the rest."""
        if not (linked := [item for item in items if item.encoded == LINKED and not item.error]):
            return items
        for item in linked:
            item.reader = self._reader
            heapq.heappush(self._waiting, (item.number, next(self._tickets), item))
        self._needed.set()
        self._resources.progress.notify()
        return [item for item in items if item.reader is not self._reader]

    async def run(self, caps: Sequence[int]) -> None:
        await self._needed.wait()
        resources = self._resources
        tuner = make_tuner([self._reader], resources.settings.concurrency, caps)
        try:
            await Fetcher(self, tuner, resources.progress, resources).run()
        finally:
            self._waiting.clear()
            self.observe(False)

    def ready(self) -> bool:
        return bool(self._waiting)

    def take(self) -> list[Item] | None:
        if not self._waiting:
            return None
        self._budget.links_in_flight += 1
        return [heapq.heappop(self._waiting)[2]]

    def arrived(self, item: Item) -> None:
        item.reader = None
        self._budget.links_in_flight -= 1
        self._budget.staged([item])

    def hand_on(self, items: list[Item], busy_seconds: float) -> None:
        self._meters.stages["fetch"].add(0, busy_seconds)
        self._forward(items)

    def finished(self) -> bool:
        return False

    def observe(self, fetching: bool) -> None:
        self._meters.fetching_links.set(fetching and not self._budget.backed_up)
        self._resources.progress.notify()  # a link in flight is no backlog
