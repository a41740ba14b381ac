"""`ingest`: which shards are missing, and who makes them."""

import contextlib
import functools
import os
from collections.abc import AsyncIterator, Mapping, Sequence
from typing import Any, Literal

from aioloader import arguments, extras
from aioloader.formats.shared.dataset import Source
from aioloader.ingestion.cluster import run_on_ray
from aioloader.ingestion.health import Health
from aioloader.ingestion.machine import Machine
from aioloader.ingestion.output import Entry, Found, Output
from aioloader.ingestion.report import IngestReport, Progress
from aioloader.ingestion.rows import OK, Row, is_transient
from aioloader.ingestion.settings import Settings
from aioloader.ingestion.shard import Job, Outcome
from aioloader.ingestion.url_list import UrlList
from aioloader.runtime import blocking, edge, loops
from aioloader.storage import locations
from aioloader.storage.router import Storage
from aioloader.storage.secrets import without_secrets


@edge.any_loop
async def ingest(
    source: Source,
    output: str | os.PathLike[str],
    *,
    url_column: str = "url",
    caption_column: str | None = None,
    keep: Sequence[str] = (),
    hash_column: str | None = None,
    size: int | None = None,
    quality: int = 95,
    min_size: int = 0,
    max_aspect: float | None = None,
    max_bytes: int | str = "32MiB",
    max_pixels: int = 64_000_000,
    shard_size: int = 10_000,
    format: Literal["tar", "parquet"] = "tar",
    allow_private: bool = False,
    ignore_robots: bool = False,
    concurrency: int = 256,
    per_host: int = 64,
    timeout: float = 20.0,
    retries: int = 2,
    user_agent: str = "aioloader",
    num_workers: int | None = None,
    min_success: float = 0.1,
    retry_failed: bool = False,
    ray: str | None = None,
    progress: bool | None = None,
    source_options: Mapping[str, Any] | None = None,
    storage_options: Mapping[str, Any] | None = None,
) -> IngestReport:
    """Download a list of image URLs into shards in the folder or bucket `output`.

    It may be cancelled or killed at any moment: running it again does only what is missing. It
    raises `OutageError` when success collapses, and `OutputMismatchError` if `output` was begun
    with another list or other options. docs/ingest.md explains each option.
    """
    settings = Settings.parse(output, locals())
    if ray is not None:
        extras.check("ray", "ray", "A Ray cluster")
    options = {"storage_options": storage_options, **(source_options or {})}
    run = _Run(settings, arguments.flag("retry_failed", retry_failed), ray)
    with contextlib.closing(Progress(progress)) as bar:
        await edge.run_to_the_end_on(loops.background.loop, run.run(source, options, bar))
    run.report.shards.sort()
    return run.report


class _Run:
    def __init__(self, settings: Settings, retry_failed: bool, ray: str | None) -> None:
        self._settings, self._retry_failed, self._ray = settings, retry_failed, ray
        self.report = IngestReport()

    async def run(self, source: Source, options: Mapping[str, Any], bar: Progress) -> None:
        settings = self._settings
        async with contextlib.AsyncExitStack() as stack:
            output = Output(settings, await stack.enter_async_context(Storage(settings.storage)))
            version = await output.version()
            urls = await blocking.run(UrlList, source, settings.recipe, options, version)
            fingerprint = await blocking.run(urls.fingerprint)
            await stack.enter_async_context(output.claimed())
            found = await output.prepare(
                version, fingerprint, options, functools.partial(_reads_as_before, urls, output)
            )
            for number in found.done - found.with_samples:
                if _good_urls(await output.ledger(number)):  # its shard was deleted
                    found.done.remove(number)
            await output.sweep()
            self.report.already_done = len(found.done)
            health = Health(settings.min_success, await _witnesses(urls, output, found))
            jobs = self._jobs(urls, output, found)
            if self._ray is None:
                await Machine(settings, output, health, bar.add, self.report._add).run(jobs)
                return

            def on_shard(outcome: Outcome) -> None:
                self.report._add(outcome)
                bar.add(outcome.counts.elements())

            await run_on_ray(self._ray, settings, jobs, health, on_shard)
            await output.sweep()  # after nodes that died

    async def _jobs(self, urls: UrlList, output: Output, found: Found) -> AsyncIterator[Job]:
        def wanted(number: int) -> bool:
            return self._retry_failed or number not in found.done or number in found.retrying

        shards = urls.shards(wanted)
        while shard := await blocking.run(next, shards, None):
            number, rows = shard
            earlier = await output.ledger(number) if number in found.done else None
            if earlier is not None:
                again = {entry["key"] for entry in earlier if _may_retry(entry)}
                rows = [row for row in rows if row.key in again]
            if rows:
                self.report.already_done -= earlier is not None
                yield Job(number, rows, earlier, number in found.with_samples)
            elif number in found.retrying:
                async with output.retrying(number):
                    pass


def _may_retry(entry: Entry) -> bool:
    """A resolver that is offline says that hosts are unknown, and other options may mend a row."""
    return is_transient(entry["status"]) or entry["status"] in ("unknown_host", "bad_row")


def _good_urls(entries: list[Entry]) -> list[str]:
    return [entry["url"] for entry in entries if entry["status"] == OK]


async def _witnesses(urls: UrlList, output: Output, found: Found) -> list[str]:
    """URLs that worked in an earlier run, or a rerun with only dead ones left could never end.

    Those of the first shard come from the list, since a ledger lacks their passwords.
    """
    if not (numbers := sorted(found.done & found.with_samples)):
        return []
    good = {entry["key"] for entry in await output.ledger(numbers[0]) if entry["status"] == OK}
    _, rows = await blocking.run(next, urls.shards(numbers[0].__eq__), (0, list[Row]()))
    first = [row.url for row in rows if row.key in good]
    hosts = {locations.split(without_secrets(url)).authority for url in first}
    last = _good_urls(await output.ledger(numbers[-1]))
    return first + [url for url in last if locations.split(url).authority not in hosts]


async def _reads_as_before(urls: UrlList, output: Output, done: set[int]) -> bool:
    """Other options may be needed to get past a row, and must leave the earlier ones alone."""
    shards, left = urls.shards(done.__contains__), len(done)
    while left and (shard := await blocking.run(next, shards, None)):
        entries, left = await output.ledger(shard[0]), left - 1
        same = (
            e["url"] in (row.url, without_secrets(row.url), "")
            for e, row in zip(entries, shard[1], strict=False)
        )
        if len(entries) != len(shard[1]) or not all(same):
            return False
    return not left
