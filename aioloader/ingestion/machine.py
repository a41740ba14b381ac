"""Making shards on this machine: the jobs' rows, as a stream, through a loader."""

import asyncio
import importlib
from collections import defaultdict
from collections.abc import AsyncIterator, Callable

from aioloader.errors import OutageError, SampleError
from aioloader.ingestion.health import Health
from aioloader.ingestion.output import Output
from aioloader.ingestion.pictures import Inspector
from aioloader.ingestion.rows import Attempt, Row, shows_a_working_network
from aioloader.ingestion.settings import Settings
from aioloader.ingestion.shard import Job, OpenShard, Outcome
from aioloader.loader import DataLoader
from aioloader.runtime.threads import shared_pool
from aioloader.streams.calling import Step
from aioloader.streams.maps import Mapped
from aioloader.streams.stream import Stream

_BATCH, _BATCH_SECONDS = 16, 0.2
_MEMORY_LIMIT = 128 * 1024 * 1024  # for downloads that wait for a worker
_PUBLISHED_AT_ONCE = 4


class Machine:
    """Lives on the background loop, where no blocking caller can make a deadline pass."""

    def __init__(
        self,
        settings: Settings,
        output: Output,
        health: Health,
        on_results: Callable[[list[str]], None],
        on_shard: Callable[[Outcome], None],
    ) -> None:
        self._settings, self._output, self._health = settings, output, health
        self._on_results, self._on_shard = on_results, on_shard
        self._inspect = Inspector(settings.recipe)
        self._open: dict[int, OpenShard] = {}
        self._whole: list[int] = []
        """Shards that wait for their failures to be believed."""
        self._publishing: set[asyncio.Task[None]] = set()

    async def run(self, jobs: AsyncIterator[Job]) -> None:
        crawling = await shared_pool.run(importlib.import_module, "aioloader.ingestion.crawler")
        self._crawler = crawling.Crawler(self._settings)
        try:
            async with self._loader(jobs) as loader:
                async for attempts in loader:
                    await self._take(attempts)
            if self._health.ended_in_doubt:
                await self._rule_out_an_outage()
            self._health.believe_all()
            await self._publish_what_is_believed()
            await self._until_publishing(0)
        except SampleError as error:  # the list's own failure, which the stream has wrapped
            raise (error.__cause__ or error) from None
        finally:
            if self._publishing:  # these are whole and believed, whatever has happened since
                await asyncio.gather(*self._publishing, return_exceptions=True)
            await self._crawler.close()
            for shard in self._open.values():
                await shared_pool.run(shard.discard)

    def _loader(self, jobs: AsyncIterator[Job]) -> DataLoader:
        async def rows() -> AsyncIterator[Row]:
            async for job in jobs:
                self._open[job.number] = OpenShard(job, self._settings, self._output)
                for row in job.rows:
                    yield row

        settings, listed = self._settings, Stream(rows(), background=True)
        fetched = Mapped(listed._node, Step(self._crawler.fetch, background=True), remote=True)
        return DataLoader(
            Stream(fetched, background=True).transform(self._inspect),
            _BATCH,
            collate_fn=list,
            concurrency=settings.concurrency,
            num_workers=settings.num_workers,
            memory_limit=_MEMORY_LIMIT,
            ordered=False,
            max_wait=_BATCH_SECONDS,
            rank=0,
            world_size=1,
        )

    async def _take(self, attempts: list[Attempt]) -> None:
        by_shard: dict[int, list[Attempt]] = defaultdict(list)
        for attempt in attempts:
            by_shard[number := attempt.row.number // self._settings.recipe.shard_size].append(
                attempt
            )
            if moment := self._health.record(attempt.row.url, attempt.status):
                self._open[number].last_failure = moment
        self._on_results([attempt.status for attempt in attempts])
        for number, theirs in by_shard.items():
            await shared_pool.run(self._open[number].add, theirs)
            self._open[number].missing -= len(theirs)
            self._whole += [number] * (not self._open[number].missing)
        if self._health.collapsed:
            await self._rule_out_an_outage()
        await self._publish_what_is_believed()

    async def _rule_out_an_outage(self) -> None:
        """If URLs that worked before still do, the list just has a bad stretch."""
        health = self._health
        again = await asyncio.gather(
            *(self._crawler.fetch(Row(0, url)) for url in health.witnesses)
        )
        verdicts = await shared_pool.run(
            lambda: [self._inspect(attempt).status for attempt in again]
        )
        if not any(map(shows_a_working_network, verdicts)):
            proof = "those that worked before fail too" if again else "none has worked yet"
            raise OutageError(
                f"stopped, since {health.describe()}, and {proof}. They are in no ledger, so run "
                "it again when the network is back. If the links are dead, set min_success to 0"
            )
        health.believe_all()

    async def _publish_what_is_believed(self) -> None:
        for number in [n for n in self._whole if self._health.believes(self._open[n].last_failure)]:
            self._whole.remove(number)
            await self._until_publishing(_PUBLISHED_AT_ONCE - 1)
            self._publishing.add(asyncio.create_task(self._publish(number)))
        await self._until_publishing(_PUBLISHED_AT_ONCE)

    async def _until_publishing(self, most: int) -> None:
        """It raises any failure to publish."""
        if len(self._publishing) > most:
            when = asyncio.FIRST_COMPLETED if most else asyncio.ALL_COMPLETED
            await asyncio.wait(self._publishing, return_when=when)
        for task in [task for task in self._publishing if task.done()]:
            self._publishing.remove(task)
            task.result()

    async def _publish(self, number: int) -> None:
        self._on_shard(await self._open[number].publish())
        await shared_pool.run(self._open.pop(number).discard)
