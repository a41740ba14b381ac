"""One listed URL to its bytes, or to a reason. Importing this imports aiohttp."""

import contextlib
import itertools
from collections.abc import Mapping
from typing import Any

from yarl import URL

from aioloader.errors import StorageError, describe
from aioloader.ingestion import robots
from aioloader.ingestion.guard import PublicWeb
from aioloader.ingestion.rows import Attempt, Row
from aioloader.ingestion.settings import Settings
from aioloader.storage import locations
from aioloader.storage.hosts import Host, Hosts
from aioloader.storage.transfer import Link, Transfer
from aioloader.storage.transport import EmptyReply, Failure, Reply, Request
from aioloader.storage.watchdog import Watchdog
from aioloader.storage.web import Web, as_written

_LONGEST_URL = 16 * 1024


class _Visit:
    """The transport for one URL, which heeds its owner's wishes and notes where it led."""

    times_itself = False

    def __init__(self, web: Web, rules: robots.Robots | None, product: str) -> None:
        self._web, self._rules, self._product = web, rules, product
        self.final_url: str | None = None

    async def request(self, request: Request, keep_alive: bool) -> Reply:
        reply: Any = await self._web.request(request, keep_alive, self._on_hop)
        if isinstance(reply, EmptyReply):
            raise Failure.dropped("the body was cut short, and the rest was refused")
        tags = reply.header_values("X-Robots-Tag") if self._rules else ()
        if directive := robots.opt_out(tags, self._product):
            reply.close()
            raise Failure(f"its X-Robots-Tag says {directive}", code="opted_out")
        self.final_url = reply.url
        return reply  # type: ignore[no-any-return]

    async def check(self, url: URL) -> None:
        if self._rules is not None:
            await self._rules.check(str(url.origin()), str(URL(str(url))))  # without /../

    async def _on_hop(self, headers: Mapping[str, str], target: URL | None) -> None:
        if target is not None:
            self.final_url = str(target)
            await self.check(target)

    async def close(self) -> None:
        pass


class Crawler:
    """Lives on one loop."""

    def __init__(self, settings: Settings) -> None:
        self._options, recipe = settings.web, settings.recipe
        self._web = (Web if recipe.allow_private else PublicWeb)(settings.web)
        self._max_bytes = recipe.max_bytes
        self._hosts, self._watchdog = Hosts(settings.web.per_host), Watchdog()
        self._tickets = itertools.count()
        self._product = robots.product_of(settings.web.headers["User-Agent"])
        self._robots = (
            None if recipe.ignore_robots else robots.Robots(self._read_rules, self._product)
        )

    async def close(self) -> None:
        if self._robots is not None:
            await self._robots.close()
        await self._web.close()

    async def fetch(self, row: Row) -> Attempt:
        if row.problem is not None:
            return Attempt(row, "bad_row", row.problem)
        visit = _Visit(self._web, self._robots, self._product)
        try:
            url = _parsed(row.url)
            await visit.check(url)
            transfer = self._transfer(
                visit, self._hosts[str(url.origin())], row.url, self._max_bytes
            )
            with contextlib.closing(transfer):
                data = (await transfer.read()).data
        except Exception as error:  # among millions of servers, none may end the run
            failure = _as_failure(error)
            return Attempt(row, failure.code, str(failure), visit.final_url)
        return Attempt(row, final_url=visit.final_url, data=data, size=len(data))

    def _transfer(self, transport: Any, host: Host, url: str, cap: int | None) -> Transfer:
        link = Link(transport, host, self._hosts, self._watchdog, self._options)
        return Transfer(link, Request(url), next(self._tickets), cap)

    async def _read_rules(self, url: str) -> bytes:
        """Outside the host's queue, since a redirected request waits for this in another's."""
        chunks, size = [], 0
        with contextlib.closing(self._transfer(self._web, Host(1), url, None)) as transfer:
            try:
                while size < robots.LARGEST_FILE and (chunk := await transfer.chunk()):
                    chunks.append(chunk)
                    size += len(chunk)
            except Exception as error:
                raise _as_failure(error) from None
        return b"".join(chunks)[: robots.LARGEST_FILE]


def _parsed(text: str) -> URL:
    if len(text) <= _LONGEST_URL and locations.split(text).scheme in locations.WEB_SCHEMES:
        with contextlib.suppress(ValueError, IndexError):
            if (url := as_written(text)).raw_host and url.origin():
                return url
    raise Failure("it is not a valid http or https URL", code="invalid_url")


def _as_failure(error: Exception) -> Failure:
    if isinstance(error, StorageError):
        return Failure(error._reason[1], code=error._reason[0])
    return error if isinstance(error, Failure) else Failure(describe(error))
