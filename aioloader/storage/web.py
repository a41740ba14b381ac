"""Requests over HTTP. Importing this imports aiohttp, which takes a while."""

import contextlib
import functools
import re
from collections.abc import Awaitable, Callable, Mapping
from urllib.parse import quote

import aiohttp
from yarl import URL

from aioloader.storage import locations, replies
from aioloader.storage.hosts import KEEP_ALIVE_SECONDS
from aioloader.storage.network import Network, Resolver
from aioloader.storage.options import Options
from aioloader.storage.replies import DATED
from aioloader.storage.transport import Failure, Reply, Request, Unchanged

_MOST_REDIRECTS = 10
_REDIRECTS = (301, 302, 303, 307, 308)
_DNS_SECONDS = 60
_BUFFER_BYTES = 256 * 1024
_LONGEST_HEADER = 64 * 1024  # security policies pass aiohttp's 8 KiB
_UNSENDABLE = re.compile(r'[^!-~]|["<>]')
_SECRET_HEADER = re.compile("auth|cookie|credential|key|password|secret|token|^host$", re.I)

_OnHop = Callable[[Mapping[str, str], URL | None], Awaitable[None]] | None


class Web:
    """Lives on one loop."""

    times_itself = False

    def __init__(self, options: Options, resolver: Resolver | None = None) -> None:
        self._options = options
        self._network = Network()
        self._headers = {"Accept-Encoding": "identity", **options.headers}
        self._session = aiohttp.ClientSession(
            # No limit here: aiohttp would queue for a connection out of the loader's sight.
            connector=aiohttp.TCPConnector(
                limit=0,
                resolver=resolver or Resolver(),
                ttl_dns_cache=_DNS_SECONDS,
                keepalive_timeout=KEEP_ALIVE_SECONDS,
            ),
            timeout=aiohttp.ClientTimeout(
                sock_connect=options.connect_timeout,
                sock_read=options.idle_timeout if self.times_itself else None,
            ),
            cookie_jar=aiohttp.DummyCookieJar(),
            auto_decompress=False,
            read_bufsize=_BUFFER_BYTES,
            max_field_size=_LONGEST_HEADER,
        )

    async def close(self) -> None:
        await self._session.close()

    async def before_hop(self, url: URL) -> None:
        """A subclass may raise `Failure` here."""

    async def request(
        self,
        request: Request,
        keep_alive: bool,
        on_hop: _OnHop = None,
        more_headers: Mapping[str, str] | None = None,
    ) -> Reply:
        """`on_hop` is given each response's headers, and where it redirects to, if it does.

        It may raise to stop a redirect.
        """
        plain = {**self._headers, **more_headers} if more_headers else self._headers
        headers = plain | _conditions(request)
        if not keep_alive:
            headers["Connection"] = "close"
        try:
            url = as_written(request.location)
            if (request.unless or "").startswith(DATED):
                # If-Modified-Since would pass a file that went back to an older date.
                async with await self._follow(url, plain, on_hop, "HEAD") as head:
                    if head.ok and replies.version_of_whole(head) == request.unless:
                        raise Unchanged
            response = await self._follow(url, headers, on_hop)
            if request.ranged and await self._is_of_encoded_bytes(response, url, headers, on_hop):
                response.close()
                del headers["Range"]
                response = await self._follow(url, headers, on_hop)
        except replies.ERRORS as error:
            raise replies.failure_of(error, self._options) from None
        try:
            return replies.reply_of(response, request, self._options)
        except BaseException:
            response.release()
            raise

    async def _is_of_encoded_bytes(
        self, response: aiohttp.ClientResponse, url: URL, headers: dict[str, str], on_hop: _OnHop
    ) -> bool:
        """A range of a file that is stored with a Content-Encoding counts other bytes than ours."""
        if response.status != 416 or headers["Range"].startswith("bytes=0-"):
            return replies.is_partial(response) and replies.is_encoded(response)
        response.release()  # a refusal doesn't name the file's encoding
        async with await self._follow(url, headers | {"Range": "bytes=0-0"}, on_hop) as first:
            if not first.ok and first.status != 416:
                replies.reply_of(first, Request(""), self._options)  # it raises
            return first.ok and replies.is_encoded(first)

    async def _follow(
        self, url: URL, headers: dict[str, str], on_hop: _OnHop, method: str = "GET"
    ) -> aiohttp.ClientResponse:
        """By hand, since each hop has its own proxy, and aiohttp would pass API keys on."""
        for _ in range(_MOST_REDIRECTS + 1):
            await self.before_hop(url)
            response = await self._session.request(
                method,
                url,
                headers=headers,
                allow_redirects=False,
                proxy=self._network.proxy_for(url),
                ssl=await self._network.trust() if url.scheme == "https" else True,
            )
            if response.status not in _REDIRECTS or "Location" not in response.headers:
                if on_hop is not None:
                    await on_hop(response.headers, None)
                return response
            response.release()
            target = _redirect_target(url, response.headers["Location"])
            if target.scheme not in locations.WEB_SCHEMES:
                raise Failure(f"it redirects to a {target.scheme}: address", code="invalid_url")
            if not same_party(url, target):
                headers = for_others(headers)
            url = target
            if on_hop is not None:
                await on_hop(response.headers, url)
        reason = f"too many redirects: more than {_MOST_REDIRECTS}, which is usually a loop"
        raise Failure(reason, code="redirect_loop")


def _redirect_target(url: URL, place: str) -> URL:
    with contextlib.suppress(ValueError, IndexError):  # which of them depends on yarl's version
        target = url.join(URL(_quoted(place.partition("#")[0]), encoded=True))
        if target.raw_host or target.scheme not in locations.WEB_SCHEMES:
            return target
    raise Failure("it redirects to something that is not a valid URL")


def _quoted(text: str) -> str:
    return _UNSENDABLE.sub(lambda found: quote(found[0], errors="surrogateescape"), text)


_parsed_origin = functools.lru_cache(1024)(URL)


def as_written(location: str) -> URL:
    """yarl would normalise the escapes, and so break a signature. Only what can't be sent as it
    is, such as a space, is escaped."""
    parts = locations.split(location)
    origin = _parsed_origin(parts.origin)
    return URL.build(
        scheme=origin.scheme,
        authority=origin.raw_authority,
        path=_quoted(parts.path),
        query_string=_quoted(parts.query[1:]),
        encoded=True,
    )


def for_others(headers: Mapping[str, str]) -> dict[str, str]:
    """The headers that may go on to another origin."""
    return {key: value for key, value in headers.items() if not _SECRET_HEADER.search(key)}


def same_party(url: URL, target: URL) -> bool:
    hop = url.scheme, url.port, target.scheme, target.port
    same_door = hop[:2] == hop[2:] or hop == ("http", 80, "https", 443)
    return same_door and url.raw_host == target.raw_host


def _conditions(request: Request) -> dict[str, str]:
    headers = {}
    if request.ranged:
        last = "" if request.stop is None else request.stop - 1
        headers["Range"] = f"bytes={request.start}-{last}"
    if request.unless is not None and not request.unless.startswith(DATED):
        headers["If-None-Match"] = request.unless
    return headers
