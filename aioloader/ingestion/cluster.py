"""Making shards on a Ray cluster: a task for each, which does just what a local run does."""

import contextlib
import dataclasses
from collections.abc import AsyncIterator, Callable

from aioloader.distributed.tasks import run_each
from aioloader.errors import SourceNotFoundError, StorageError
from aioloader.ingestion.health import Health
from aioloader.ingestion.machine import Machine
from aioloader.ingestion.output import Output
from aioloader.ingestion.settings import Settings
from aioloader.ingestion.shard import Job, Outcome
from aioloader.runtime import loops
from aioloader.storage import locations
from aioloader.storage.router import Storage

# Two tasks to a core, so that it has work while one waits for its slowest servers.
_CORES_A_TASK = 0.5


async def run_on_ray(
    address: str,
    settings: Settings,
    jobs: AsyncIterator[Job],
    health: Health,
    on_shard: Callable[[Outcome], None],
) -> None:
    settings = dataclasses.replace(settings, num_workers=settings.num_workers or 1)
    calls = ((settings, job, health.witnesses) async for job in jobs)
    async with contextlib.aclosing(run_each(address, _task, calls, _CORES_A_TASK)) as results:
        async for outcome, witnesses in results:
            health.add_witnesses(witnesses)
            on_shard(outcome)


def _task(settings: Settings, job: Job, witnesses: list[str]) -> tuple[Outcome, list[str]]:
    work = _make_shard(settings, job, Health(settings.min_success, witnesses))
    return loops.block_on(loops.background.loop, work)


async def _make_shard(settings: Settings, job: Job, health: Health) -> tuple[Outcome, list[str]]:
    async def jobs() -> AsyncIterator[Job]:
        yield job

    outcomes: list[Outcome] = []
    async with Storage(settings.storage) as storage:
        output = Output(settings, storage)
        try:
            await output.manifest()
        except SourceNotFoundError:
            raise StorageError(
                f"a worker can't see {locations.shown(settings.output)}: on a cluster, the output "
                "must be a bucket, or a folder that every node shares"
            ) from None
        await Machine(settings, output, health, lambda _: None, outcomes.append).run(jobs())
    return outcomes[0], health.witnesses
