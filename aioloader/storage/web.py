"""Requests over HTTP. Importing this imports aiohttp, which takes a while."""

import contextlib
import email.utils
import functools
import re
import time
from collections.abc import Awaitable, Callable, Sequence
from urllib.parse import quote

import aiohttp
from yarl import URL

from aioloader.storage import locations
from aioloader.storage.hosts import KEEP_ALIVE_SECONDS
from aioloader.storage.interface import Info
from aioloader.storage.network import Network, Resolver
from aioloader.storage.options import Options
from aioloader.storage.transport import EmptyReply, Failure, Reply, Request, Unchanged

_MOST_REDIRECTS = 10
_REDIRECTS = (301, 302, 303, 307, 308)
_TRANSIENT = (408, 425, 429, 500, 502, 503, 504, 520, 521, 522, 523, 524)
_ERRORS = (aiohttp.ClientError, OSError, ValueError)
_DNS_SECONDS = 60
_BUFFER_BYTES = 256 * 1024
_LONGEST_HEADER = 64 * 1024  # security policies pass aiohttp's 8 KiB
_DATED = "modified "
_UNSENDABLE = re.compile(r'[^!-~]|["<>]')
_CONTENT_RANGE = re.compile(r"bytes[ =]\s*(?:(\d{1,20})-\d+|\*)/(\d{1,20}|\*)", re.IGNORECASE)
_SECRET_HEADER = re.compile("auth|cookie|credential|key|password|secret|token|^host$", re.I)

_OnRedirect = Callable[[URL], Awaitable[None]] | None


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
            timeout=aiohttp.ClientTimeout(sock_connect=options.connect_timeout),
            cookie_jar=aiohttp.DummyCookieJar(),
            read_bufsize=_BUFFER_BYTES,
            max_field_size=_LONGEST_HEADER,
        )

    async def close(self) -> None:
        await self._session.close()

    async def before_hop(self, url: URL) -> None:
        """A subclass may raise `Failure` here."""

    async def request(
        self, request: Request, keep_alive: bool, on_redirect: _OnRedirect = None
    ) -> Reply:
        headers = self._headers | _conditions(request)
        if not keep_alive:
            headers["Connection"] = "close"
        try:
            url = as_written(request.location)
            if (request.unless or "").startswith(_DATED):
                # If-Modified-Since would pass a file that went back to an older date.
                async with await self._follow(url, self._headers, on_redirect, "HEAD") as head:
                    if head.ok and _version(head, _whole_size(head)) == request.unless:
                        raise Unchanged
            response = await self._follow(url, headers, on_redirect)
            if response.status == 206 and _is_encoded(response):  # a piece of a gzip stream
                response.close()
                headers.pop("Range", None)
                response = await self._follow(url, headers, on_redirect)
        except _ERRORS as error:
            raise _failure(error, self._options) from None
        try:
            return _reply(response, request, self._options)
        except BaseException:
            response.release()
            raise

    async def _follow(
        self, url: URL, headers: dict[str, str], on_redirect: _OnRedirect, method: str = "GET"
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
                return response
            response.release()
            place = response.headers["Location"].partition("#")[0]
            target = url.join(URL(_quoted(place), encoded=True))
            if target.scheme not in locations.WEB_SCHEMES:
                raise Failure(f"it redirects to a {target.scheme}: address", code="invalid_url")
            if not _same_party(url, target):
                headers = {key: headers[key] for key in headers if not _SECRET_HEADER.search(key)}
            url = target
            if on_redirect is not None:
                await on_redirect(url)
        reason = f"too many redirects: more than {_MOST_REDIRECTS}, which is usually a loop"
        raise Failure(reason, code="redirect_loop")


class _Reply:
    def __init__(
        self, response: aiohttp.ClientResponse, info: Info, start: int, options: Options
    ) -> None:
        self._response, self._options = response, options
        self.info, self.start, self.whole = info, start, response.status != 206

    @property
    def links(self) -> str:
        return ", ".join(self.header_values("Link"))

    @property
    def url(self) -> str:
        """After any redirects."""
        return str(self._response.url)

    def header_values(self, name: str) -> Sequence[str]:
        return self._response.headers.getall(name, ())

    async def chunk(self) -> bytes:
        try:
            return await self._response.content.readany()
        except _ERRORS as error:
            raise _failure(error, self._options) from None

    def close(self) -> None:
        self._response.close()  # a body that was read to its end has already freed its connection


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


def _same_party(url: URL, target: URL) -> bool:
    hop = url.scheme, url.port, target.scheme, target.port
    same_door = hop[:2] == hop[2:] or hop == ("http", 80, "https", 443)
    return same_door and url.raw_host == target.raw_host


def _conditions(request: Request) -> dict[str, str]:
    headers = {}
    if request.ranged:
        last = "" if request.stop is None else request.stop - 1
        headers["Range"] = f"bytes={request.start}-{last}"
    if request.unless is not None and not request.unless.startswith(_DATED):
        headers["If-None-Match"] = request.unless
    return headers


def _is_encoded(response: aiohttp.ClientResponse) -> bool:
    """Whether aiohttp decompresses it. Object stores keep any text at all in this header."""
    encoding = response.headers.get("Content-Encoding", "").lower()
    return encoding in ("gzip", "deflate", "br", "zstd")


def _whole_size(response: aiohttp.ClientResponse) -> int | None:
    return None if _is_encoded(response) else response.content_length


def _version(response: aiohttp.ClientResponse, size: int | None) -> str | None:
    """A date tells only whole seconds apart, so the size goes with it."""
    date = response.headers.get("Last-Modified")
    return response.headers.get("ETag") or (f"{_DATED}{date}, {size} bytes" if date else None)


def _reply(response: aiohttp.ClientResponse, request: Request, options: Options) -> Reply:
    status, headers = response.status, response.headers
    if status in (200, 203):
        size = _whole_size(response)
        return _Reply(response, Info(size, _version(response, size)), 0, options)
    if status == 304 and request.unless is not None:
        raise Unchanged
    span = _CONTENT_RANGE.match(headers.get("Content-Range", ""))
    size = int(span[2]) if span and span[2] != "*" else None
    if status == 206 and span and span[1] and int(span[1]) <= request.start:
        return _Reply(response, Info(size, _version(response, size)), int(span[1]), options)
    if status == 206:
        raise Failure("the server sent another range than was asked for")
    if status == 416 and request.ranged:
        response.release()
        return EmptyReply(
            Info(size if request.start else 0, _version(response, size)), request.start
        )
    raise Failure(
        f"HTTP {status} {response.reason or ''}".strip(),
        code=f"http_{status}",
        transient=status in _TRANSIENT,
        missing=status in (404, 410),
        throttled=status == 429,
        retry_after=_retry_after(headers.get("Retry-After", ""), headers.get("Date", "")),
    )


def _retry_after(text: str, servers_date: str) -> float | None:
    with contextlib.suppress(ValueError):
        return max(0.0, float(text))
    then, now = map(email.utils.parsedate_tz, (text, servers_date))
    with contextlib.suppress(ValueError, OverflowError):  # a year past 9999
        if then is not None:
            present = email.utils.mktime_tz(now) if now else time.time()
            return max(0.0, email.utils.mktime_tz(then) - present)
    return None


def _failure(error: Exception, options: Options) -> Failure:
    if isinstance(error, aiohttp.ConnectionTimeoutError):
        return Failure.timed_out(
            f"no connection within connect_timeout={options.connect_timeout:g} s"
        )
    if isinstance(error, aiohttp.ClientConnectorDNSError):
        return Failure.of_lookup(error.host, error)
    if isinstance(error, aiohttp.ClientConnectorCertificateError):
        reason = f"{error.certificate_error}. SSL_CERT_FILE names a CA bundle to trust"
        return Failure(reason, code="tls")
    if isinstance(error, aiohttp.ClientSSLError):
        return Failure(f"TLS failed: {error.strerror}", code="tls")
    if isinstance(error, aiohttp.ClientConnectorError):
        return Failure.dropped(f"can't connect to {error.host}:{error.port}: {error.strerror}")
    if isinstance(error, aiohttp.ClientHttpProxyError):
        code, transient = f"http_{error.status}", error.status in _TRANSIENT
        return Failure(f"the proxy said {error.status}", code=code, transient=transient)
    if isinstance(error, aiohttp.ClientResponseError):
        return Failure("the reply is not valid HTTP")
    if isinstance(error, aiohttp.ClientPayloadError):
        return Failure.dropped("the body was cut short or damaged")
    if isinstance(error, ValueError):  # its text may quote the password
        reason = "it is not a valid URL, or has credentials beside an Authorization header"
        return Failure(reason, code="invalid_url")
    # Its text may be a whole reply, cookies included.
    return Failure.dropped(f"the connection dropped ({type(error).__name__})")
