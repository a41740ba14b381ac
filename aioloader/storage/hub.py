"""`hf://datasets/owner/name[@revision]/path`: files on the Hugging Face Hub."""

import dataclasses
import json
import os
import re
from collections.abc import AsyncGenerator, Awaitable, Callable
from typing import NamedTuple
from urllib.parse import quote, unquote, urlencode

from aioloader.storage import locations
from aioloader.storage.interface import is_hidden
from aioloader.storage.options import Options
from aioloader.storage.transport import Failure, Reply, Request
from aioloader.storage.web import Web

_ADDRESS = re.compile(r"/([^/@]+/[^/@]+)(?:@(refs/(?:convert/[\w.-]+|pr/\d+)|[^/]+))?(?:/(.*))?")
_NEXT_PAGE = re.compile(r'<[^>?]*\?([^>]*)>\s*;\s*rel="?next', re.IGNORECASE)
_PAGE = "//?"  # parts a folder's location from the query for one page of its listing


class _Address(NamedTuple):
    repository: str
    revision: str
    path: str


def _parse(location: str) -> _Address:
    parts = locations.split(location)
    match = _ADDRESS.fullmatch(parts.path)
    if parts.authority != "datasets" or match is None:
        raise Failure("an address on the hub is hf://datasets/OWNER/NAME[@REVISION]/PATH")
    revision = quote(unquote(match[2] or "main"), safe="")
    return _Address(quote(match[1]), revision, (match[3] or "").strip("/"))


class Hub:
    """It has a session of its own, so the token goes to the hub alone. Redirects drop it."""

    times_itself = False

    def __init__(self, options: Options) -> None:
        self._endpoint = (os.environ.get("HF_ENDPOINT") or "https://huggingface.co").rstrip("/")
        token = os.environ.get("HF_TOKEN", "").strip()
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        self._web = Web(dataclasses.replace(options, headers={**headers, **options.headers}))
        self._next_pages: dict[str, str] = {}

    async def close(self) -> None:
        await self._web.close()

    async def request(self, request: Request, keep_alive: bool) -> Reply:
        location, is_page, query = request.location.partition(_PAGE)
        repository, revision, path = _parse(location)
        if is_page:
            folder = f"/{quote(path, safe='')}" if path else ""
            url = f"{self._endpoint}/api/datasets/{repository}/tree/{revision}{folder}?{query}"
        else:
            url = f"{self._endpoint}/datasets/{repository}/resolve/{revision}/{quote(path)}"
        try:
            reply = await self._web.request(request._replace(location=url), keep_alive)
        except Failure as failure:
            if str(failure).startswith(("HTTP 401", "HTTP 403")):
                raise Failure(f"{failure}. A private or gated dataset needs HF_TOKEN") from None
            raise
        if is_page and (link := _NEXT_PAGE.search(getattr(reply, "links", ""))):
            self._next_pages[request.location] = link[1]  # only its query, so only to the hub
        return reply

    async def list(
        self, folder: str, depth: int | None, read: Callable[[str], Awaitable[bytes]]
    ) -> AsyncGenerator[list[str], None]:
        start = len(path) + 1 if (path := _parse(folder).path) else 0
        query: str | None = urlencode({"recursive": "false" if depth == 1 else "true"})
        seen = set()
        while query is not None and query not in seen:
            seen.add(query)
            page = f"{folder.rstrip('/')}{_PAGE}{query}"
            try:
                entries = json.loads(await read(page))
                names = [entry["path"][start:] for entry in entries if entry["type"] == "file"]
            except (ValueError, KeyError, TypeError):
                raise Failure("the reply is not a listing from the hub") from None
            steps = (name.split("/") for name in names)
            yield [
                "/".join(parts)
                for parts in steps
                if len(parts) <= (depth or len(parts)) and not any(map(is_hidden, parts))
            ]
            query = self._next_pages.pop(page, None)
