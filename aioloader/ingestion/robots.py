"""What site owners have said that crawlers may not take."""

import asyncio
import re
from collections.abc import Awaitable, Callable, Iterable
from typing import Any, NamedTuple

import cachetools

from aioloader.ingestion.rows import is_transient
from aioloader.runtime.lanes import aside
from aioloader.runtime.threads import shared_pool
from aioloader.storage.transport import Failure

LARGEST_FILE = 512 * 1024  # RFC 9309 asks that at least 500 KiB be read

_RULES_SECONDS, _FAILURE_SECONDS = 24 * 3600, 10
_BYTES_REMEMBERED, _BYTES_A_HOST = 4 * 1024 * 1024, 64
_OPT_OUTS = frozenset({"noai", "noimageai", "noindex", "noimageindex", "none"})
_AGENT = re.compile(
    r"^[ \t]*user[- ]?agent[ \t]*:[ \t]*(\*|[\w-]*).*", re.IGNORECASE | re.MULTILINE
)
_US = "us"
_WITH_VALUES = re.compile(r"unavailable_after|max-.*")


def product_of(user_agent: str) -> str:
    """The name that rules go by: "bot" in "bot/1.0" and "Mozilla/5.0 (compatible; bot/1.0)"."""
    compatible = re.search(r"compatible;\s*([\w-]+)", user_agent)
    return (compatible[1] if compatible else re.split(r"[/\s]", user_agent.strip())[0]).lower()


def opt_out(tags: Iterable[str], product: str) -> str | None:
    """The directive among `X-Robots-Tag` headers that forbids us, if any."""
    for tag in tags:
        meant = True
        for directive in re.split("[,;]", tag.lower()):
            name, colon, rest = (part.strip() for part in directive.partition(":"))
            if colon and re.fullmatch(r"[\w*-]+", name) and not _WITH_VALUES.fullmatch(name):
                meant, name = name in (product, "*"), rest
            if meant and (found := _OPT_OUTS.intersection(name.split())):
                return min(found)
    return None


class _Verdict(NamedTuple):
    rules: Any = None
    size: int = 0
    failure: tuple[str, str] | None = None
    """Its code and reason. A host that can't give its rules is asked for nothing else."""


class Robots:
    """Lives on one loop. `read` gives the start of a URL's body, or raises `Failure`."""

    def __init__(self, read: Callable[[str], Awaitable[bytes]], product: str) -> None:
        self._read, self._product = read, product
        self._known: Any = cachetools.TLRUCache(
            _BYTES_REMEMBERED,
            lambda _, verdict, now: now + (_FAILURE_SECONDS if verdict.failure else _RULES_SECONDS),
            getsizeof=lambda verdict: verdict.size + _BYTES_A_HOST,
        )
        self._coming: dict[str, asyncio.Task[_Verdict]] = {}

    async def check(self, origin: str, url: str) -> None:
        if (verdict := self._known.get(origin)) is None:
            if origin not in self._coming:
                self._coming[origin] = asyncio.create_task(self._learn(origin))
                verdict = await asyncio.shield(self._coming[origin])
            else:
                coming = self._coming[origin]
                async with aside(queueing=True):
                    verdict = await asyncio.shield(coming)
        if verdict.failure is not None:
            raise Failure(f"its robots.txt: {verdict.failure[1]}", code=verdict.failure[0])
        if verdict.rules is not None and not verdict.rules.can_fetch(url, _US):
            raise Failure("the site's robots.txt disallows it", code="robots")

    async def _learn(self, origin: str) -> _Verdict:
        try:
            text = (await self._read(f"{origin}/robots.txt")).decode("utf-8-sig", "replace")
            verdict = _Verdict(await shared_pool.run(_parse, text, self._product), len(text))
        except Failure as failure:
            # By RFC 9309, a file that isn't there allows all, and a failing server nothing.
            code = "robots_unreachable" if failure.code.startswith("http") else failure.code
            unreachable = is_transient(failure.code) or code in ("unknown_host", "bad_reply")
            verdict = _Verdict(failure=(code, str(failure)) if unreachable else None)
        finally:
            del self._coming[origin]
        self._known[origin] = verdict
        return verdict

    async def close(self) -> None:
        for task in (tasks := list(self._coming.values())):
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


def _parse(text: str, product: str) -> Any:
    from protego import Protego  # the standard library's parser knows no wildcards

    def rename(line: re.Match[str]) -> str:
        """Protego would take rules for "ai" to be meant for "aioloader"."""
        names = {"*": "*", product: _US}
        return f"User-agent: {names.get(line[1].lower(), 'others')}"

    return Protego.parse(_AGENT.sub(rename, text.replace("\r", "\n")))
