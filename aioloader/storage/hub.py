"""`hf://datasets/owner/name[@revision]/path`: files on the Hugging Face Hub."""

import contextlib
import dataclasses
import json
import logging
import os
import re
from collections.abc import AsyncGenerator, Awaitable, Callable, Mapping
from pathlib import Path
from time import monotonic
from typing import NamedTuple
from urllib.parse import quote, unquote, urlencode

import cachetools
from yarl import URL

from aioloader.errors import StorageError
from aioloader.storage import locations
from aioloader.storage.interface import visible
from aioloader.storage.options import Options
from aioloader.storage.transport import Failure, InterruptedTransfer, Reply, Request
from aioloader.storage.web import Web, as_written, for_others, same_party

logger = logging.getLogger("aioloader")

_ADDRESS = re.compile(r"/([^/@]+/[^/@]+)(?:@(refs/(?:convert/[\w.-]+|pr/\d+)|[^/]+))?(?:/(.*))?")
_COMMIT = re.compile(r"[0-9a-f]{40}|[0-9a-f]{64}")
_NEXT_PAGE = re.compile(r'<[^>?]*\?([^>]*)>\s*;\s*rel="?next', re.IGNORECASE)
_API = "//?"  # parts a folder's location from a query: for its commit, or a page of its listing
_ASK_COMMIT = "expand=sha"
_FILES_REMEMBERED = 4096
_LONGEST_QUOTA_SECONDS = 600  # the hub counts requests over five minutes
_WAIT_WORTH_A_WARNING = 10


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


def find_token() -> str:
    """The user's token, from where huggingface_hub looks for it. It blocks."""
    get = os.environ.get
    token = get("HF_TOKEN", "").strip() or get("HUGGING_FACE_HUB_TOKEN", "").strip()
    if token or get("HF_HUB_DISABLE_IMPLICIT_TOKEN", "").upper() in ("1", "ON", "YES", "TRUE"):
        return token
    home = get("HF_HOME") or os.path.join(get("XDG_CACHE_HOME") or "~/.cache", "huggingface")
    path = get("HF_TOKEN_PATH") or os.path.join(home, "token")
    try:
        return "".join(Path(os.path.expandvars(os.path.expanduser(path))).read_text().split())
    except (OSError, ValueError):
        return ""


class _Elsewhere(Exception):
    """The hub redirects to another host, at this URL."""


class Hub:
    """It has a session of its own, so the token goes to the hub alone."""

    times_itself = False

    def __init__(self, options: Options, token: str) -> None:
        self._endpoint = (os.environ.get("HF_ENDPOINT") or "https://huggingface.co").rstrip("/")
        self._own_headers = {"Authorization": f"Bearer {token}"} if token else {}
        self._own_headers |= options.headers
        self._web = Web(dataclasses.replace(options, headers=for_others(options.headers)))
        self._commits = options.learnt.commits
        self._next_pages: dict[str, str] = {}
        self._targets = cachetools.LRUCache[str, URL | None](_FILES_REMEMBERED)
        """Where the hub sent each file's request. None where it serves the file itself."""
        self._warned_until = 0.0

    async def close(self) -> None:
        await self._web.close()

    async def request(self, request: Request, keep_alive: bool) -> Reply:
        location, is_api, query = request.location.partition(_API)
        try:
            if is_api:
                return await self._ask_api(request, _parse(location), query, keep_alive)
            return await self._read(request, _parse(location), keep_alive)
        except Failure as failure:
            if failure.code in ("http_401", "http_403"):
                hint = "A private or gated dataset needs HF_TOKEN, or `hf auth login`"
                raise Failure(f"{failure}. {hint}", code=failure.code) from None
            if (
                failure.throttled
                and 0 < (wait := failure.retry_after or 0) <= _LONGEST_QUOTA_SECONDS
            ):
                failure.over_quota = True
                if wait >= _WAIT_WORTH_A_WARNING and monotonic() > self._warned_until:
                    self._warned_until = monotonic() + wait
                    logger.warning("The hub's rate limit is reached. Waiting for %.0f s.", wait)
            raise

    def _revision(self, address: _Address) -> str:
        return self._commits.get(address[:2], address.revision)

    def _pin(self, address: _Address, commit: object) -> None:
        """The first commit that a branch is seen at stays, however the branch moves."""
        if isinstance(commit, str) and _COMMIT.fullmatch(commit):
            self._commits.setdefault(address[:2], commit)

    async def _ask_api(
        self, request: Request, address: _Address, query: str, keep_alive: bool
    ) -> Reply:
        async def note_next_page(headers: Mapping[str, str], target: URL | None) -> None:
            if link := _NEXT_PAGE.search(headers.get("Link", "")):
                self._next_pages[request.location] = link[1]  # only its query, so only to the hub

        folder = f"/{quote(address.path, safe='')}" if address.path else ""
        revision = self._revision(address)
        subject = f"revision/{revision}" if query == _ASK_COMMIT else f"tree/{revision}{folder}"
        url = f"{self._endpoint}/api/datasets/{address.repository}/{subject}?{query}"
        return await self._web.request(Request(url), keep_alive, note_next_page, self._own_headers)

    def _file_url(self, address: _Address) -> str:
        start = f"{self._endpoint}/datasets/{address.repository}"
        return f"{start}/resolve/{self._revision(address)}/{quote(address.path)}"

    async def _read(self, request: Request, address: _Address, keep_alive: bool) -> Reply:
        """Resolving a file counts against the quota, and a request to its target doesn't."""
        if request.location in self._targets:
            try:
                return await self._read_at(self._targets[request.location], request, keep_alive)
            except Failure as failure:
                if failure.transient:
                    raise
                self._targets.pop(request.location, None)  # its signature has expired
        target: URL | None = None
        commit: str | None = None

        async def on_hop(headers: Mapping[str, str], to: URL | None) -> None:
            nonlocal commit, target
            commit, target = commit or headers.get("X-Repo-Commit"), to or target
            if to is not None and not same_party(as_written(self._endpoint), to):
                raise _Elsewhere

        # Without the range, as huggingface_hub asks, so that the signature holds for any range.
        whole = request._replace(location=self._file_url(address), start=0, stop=None)
        was_pinned, reply = address[:2] in self._commits, None
        with contextlib.suppress(_Elsewhere):
            reply = await self._web.request(whole, keep_alive, on_hop, self._own_headers)
        self._pin(address, commit)
        overtaken = not was_pinned and self._commits.get(address[:2], commit) != commit
        if reply is not None and (overtaken or request.ranged):
            reply.close()
            reply = None
        if overtaken:  # the branch moved between two first requests
            return await self._read(request, address, keep_alive)
        self._targets[request.location] = target
        return reply or await self._read_at(target, request, keep_alive)

    async def _read_at(self, target: URL | None, request: Request, keep_alive: bool) -> Reply:
        url = self._file_url(_parse(request.location)) if target is None else str(target)
        at_the_hub = target is None or same_party(as_written(self._endpoint), target)
        headers = self._own_headers if at_the_hub else None
        return await self._web.request(request._replace(location=url), keep_alive, None, headers)

    async def list(
        self, folder: str, depth: int | None, folders: bool, read: Callable[[str], Awaitable[bytes]]
    ) -> AsyncGenerator[list[str], None]:
        address, api = _parse(folder), folder.rstrip("/") + _API
        if not _COMMIT.fullmatch(self._revision(address)):
            try:
                self._pin(address, json.loads(await read(api + _ASK_COMMIT))["sha"])
            except InterruptedTransfer:
                raise
            except (StorageError, ValueError, KeyError, TypeError):
                pass  # the listing will say why. On a mirror without this call, the first file pins
        start = len(address.path) + bool(address.path)
        query: str | None = urlencode({"recursive": "false" if depth == 1 else "true"})
        seen = set()
        while query is not None and query not in seen:
            seen.add(query)
            try:
                entries = json.loads(await read(api + query))
                names = [entry["path"][start:] for entry in entries if entry["type"] == "file"]
                if folders and depth == 1:
                    names += [f"{e['path'][start:]}/" for e in entries if e["type"] == "directory"]
            except (ValueError, KeyError, TypeError):
                raise Failure("the reply is not a listing from the hub") from None
            yield visible(names, depth, folders)
            query = self._next_pages.pop(api + query, None)
