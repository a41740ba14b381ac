"""What an HTTP response means: a body, or a failure. Importing this imports aiohttp."""

import contextlib
import email.utils
import re
import time
from collections.abc import Sequence

import aiohttp

from aioloader.storage.encodings import ENCODINGS, Decoder
from aioloader.storage.interface import Info
from aioloader.storage.options import Options
from aioloader.storage.transport import (
    TRANSIENT_STATUSES,
    EmptyReply,
    Failure,
    Reply,
    Request,
    Unchanged,
)

ERRORS = (aiohttp.ClientError, OSError, ValueError)
DATED = "modified "
"""The start of a version that is no ETag."""

_CONTENT_RANGE = re.compile(
    r"bytes[ =]\s*(?:(\d{1,20})-(\d{1,20})|\*)/(\d{1,20}|\*)", re.IGNORECASE
)
_QUOTA_SPENT = re.compile(r";\s*r\s*=\s*0\s*;\s*t\s*=\s*(\d{1,9})")  # as in "api";r=0;t=55


class _Reply:
    encoded = False

    def __init__(
        self, response: aiohttp.ClientResponse, info: Info, start: int | None, options: Options
    ) -> None:
        """`start` is None for the whole file."""
        self._response, self._options = response, options
        self.info, self.start, self.whole = info, start or 0, start is None

    @property
    def url(self) -> str:
        """After any redirects."""
        return str(self._response.url)

    def header_values(self, name: str) -> Sequence[str]:
        return self._response.headers.getall(name, ())

    async def chunk(self) -> bytes:
        content = self._response.content
        try:
            return await content.readany()
        except ERRORS as error:
            # Once the connection has dropped, aiohttp's public reads withhold what had arrived.
            if arrived := content._read_nowait(-1):
                return arrived
            raise failure_of(error, self._options) from None

    def close(self) -> None:
        self._response.close()  # a body that was read to its end has already freed its connection


class _EncodedReply(_Reply):
    encoded = True

    def __init__(self, response: aiohttp.ClientResponse, raw: bool, options: Options) -> None:
        super().__init__(response, Info(None, _version(response, None)), None, options)
        encoding = response.headers["Content-Encoding"].lower()
        body = _Reply(response, self.info, None, options)
        self._decoder = Decoder(encoding, body.chunk, raw, not _is_open_ended(response))

    async def chunk(self) -> bytes:
        return await self._decoder.chunk()


def is_encoded(response: aiohttp.ClientResponse) -> bool:
    return response.headers.get("Content-Encoding", "").lower() in ENCODINGS


def is_partial(response: aiohttp.ClientResponse) -> bool:
    """Some servers, such as rclone's S3, send a range with the status of a whole file."""
    if response.status != 200:
        return response.status == 206
    span = _CONTENT_RANGE.match(response.headers.get("Content-Range", ""))
    return bool(
        span and span[1] and response.content_length in (None, int(span[2]) - int(span[1]) + 1)
    )


def _is_open_ended(response: aiohttp.ClientResponse) -> bool:
    chunked = "chunked" in response.headers.get("Transfer-Encoding", "").lower()
    return response.content_length is None and not chunked


def version_of_whole(response: aiohttp.ClientResponse) -> str | None:
    return _version(response, None if is_encoded(response) else response.content_length)


def _version(response: aiohttp.ClientResponse, size: int | None) -> str | None:
    """A date tells only whole seconds apart, so the size goes with it."""
    date = response.headers.get("Last-Modified")
    return response.headers.get("ETag") or (f"{DATED}{date}, {size} bytes" if date else None)


def reply_of(response: aiohttp.ClientResponse, request: Request, options: Options) -> Reply:
    status = 206 if request.ranged and is_partial(response) else response.status
    headers = response.headers
    if status in (200, 203):
        if is_encoded(response):
            return _EncodedReply(response, request.raw, options)
        size = response.content_length
        info = Info(size, _version(response, size), size is None and _is_open_ended(response))
        return _Reply(response, info, None, options)
    if status == 304 and request.unless is not None:
        raise Unchanged
    span = _CONTENT_RANGE.match(headers.get("Content-Range", ""))
    size = int(span[3]) if span and span[3] != "*" else None
    if status == 206 and span and span[1] and int(span[1]) <= request.start:
        info = Info(size, _version(response, size), size is None and _is_open_ended(response))
        return _Reply(response, info, int(span[1]), options)
    if status == 206:
        raise Failure("the server sent another range than was asked for")
    if status == 416 and request.ranged:
        response.release()
        return EmptyReply(
            Info(size if request.start else 0, _version(response, size)), request.start
        )
    wish = _retry_after(headers.get("Retry-After", ""), headers.get("Date", ""))
    if status == 429 and (quota := _QUOTA_SPENT.search(headers.get("RateLimit", ""))):
        wish = max(wish or 0, int(quota[1]) + 1)  # the seconds are rounded down
    raise Failure.of_status(status, f"HTTP {status} {response.reason or ''}".strip(), wish)


def _retry_after(text: str, servers_date: str) -> float | None:
    with contextlib.suppress(ValueError):
        return max(0.0, float(text))
    then, now = map(email.utils.parsedate_tz, (text, servers_date))
    with contextlib.suppress(ValueError, OverflowError):  # a year past 9999
        if then is not None:
            present = email.utils.mktime_tz(now) if now else time.time()
            return max(0.0, email.utils.mktime_tz(then) - present)
    return None


def failure_of(error: Exception, options: Options) -> Failure:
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
        code, transient = f"http_{error.status}", error.status in TRANSIENT_STATUSES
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
