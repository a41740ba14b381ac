"""Requests to S3, Google Cloud Storage and Azure, through obstore, which does its own retrying."""

import contextlib
import itertools
import os
import re
from collections.abc import AsyncGenerator, Iterator
from datetime import timedelta
from pathlib import Path
from typing import Any

from aioloader.storage import locations, pacing
from aioloader.storage.interface import Info, is_hidden
from aioloader.storage.options import Options
from aioloader.storage.transport import EmptyReply, Failure, Reply, Request, Unchanged

try:
    import obstore
    from obstore import exceptions
    from obstore.store import from_url
except ImportError as error:
    raise ImportError(
        's3://, gs:// and az:// need obstore: pip install "aioloader[cloud]"'
    ) from error

_PAGE = 1000
_CHUNK_BYTES = 256 * 1024
# Given beside the keys of a bucket, these make obstore panic.
_CLIENT_KEYS = (
    *("allow_http", "allow_invalid_certificates", "default_content_type", "default_headers"),
    *("http1_only", "http2_only", "pool_idle_timeout", "pool_max_idle_per_host", "read_timeout"),
    *("proxy_ca_certificate", "proxy_excludes", "proxy_url", "randomize_addresses"),
    *("root_certificate", "user_agent"),
)
# Its own deadline covers the body, and so would end any long download.
_NO_DEADLINE = timedelta(days=365)
_STATUS = re.compile(r"status code: (\d{3}[\w ]*)(?:.*?<Code>(\w+)</Code>)?", re.DOTALL)


_importing_process = os.getpid()


class _RangeRefused(Failure):
    """The range passed the end of the object, or the server doesn't do ranges."""


class Cloud:
    times_itself = True

    def __init__(self, options: Options) -> None:
        self._options = options
        self._buckets: dict[str, Any] = {}

    async def close(self) -> None:
        self._buckets.clear()

    async def request(self, request: Request, keep_alive: bool) -> Reply:
        bucket, key = self._locate(request.location)
        start, stop = request.start, request.stop

        async def get(**options: Any) -> Any:
            if request.unless is not None:
                options["if_none_match"] = request.unless
            with _as_failures():
                return await obstore.get_async(bucket, key, options=options)  # type: ignore[arg-type]

        if request.ranged:
            with contextlib.suppress(_RangeRefused):
                span = {"offset": start} if stop is None else (start, stop)
                return _Reply(await get(range=span), whole=False)
            with _as_failures():
                info = _info(await obstore.head_async(bucket, key))
            size = info.size or 0
            if start >= size:
                return EmptyReply(info, start)
            with contextlib.suppress(_RangeRefused):
                return _Reply(await get(range=(start, min(stop or size, size))), whole=False)
        return _Reply(await get(), whole=True)

    async def list(self, folder: str, depth: int | None) -> AsyncGenerator[list[str], None]:
        bucket, prefix = self._locate(folder)

        def visible(objects: Any) -> list[str]:
            paths = (path[len(prefix) :].lstrip("/") for path in _without_markers(objects))
            return [
                path
                for path in paths
                if path
                and (depth is None or path.count("/") < depth)
                and not any(map(is_hidden, path.split("/")))
            ]

        with _as_failures():
            if depth == 1:
                listing = await obstore.list_with_delimiter_async(bucket, prefix or None)
                yield visible(listing["objects"])
            else:
                async for page in obstore.list(bucket, prefix or None, chunk_size=_PAGE):
                    yield visible(page)

    async def upload(self, location: str, path: Path) -> None:
        """An object appears only once all its parts have arrived."""
        with _as_failures():
            await obstore.put_async(*self._locate(location), path)

    async def remove(self, location: str) -> None:
        with _as_failures():
            await obstore.delete_async(*self._locate(location))

    def _locate(self, location: str) -> tuple[Any, str]:
        if os.getpid() != _importing_process:
            raise Failure(
                "obstore's threads were lost in a fork, and a request would hang. Start workers "
                'with the "spawn" method'
            )
        parts = locations.split(location)
        if parts.origin not in self._buckets:
            with _as_failures():
                self._buckets[parts.origin] = from_url(parts.origin, **_settings(self._options))
        return self._buckets[parts.origin], parts.path.strip("/")


class _Reply:
    def __init__(self, result: Any, whole: bool) -> None:
        self.info, self.start, self.whole = _info(result.meta), result.range[0], whole
        self._body = result.stream(min_chunk_size=_CHUNK_BYTES)

    async def chunk(self) -> bytes:
        with _as_failures():
            return bytes(await anext(self._body, b""))

    def close(self) -> None:
        self._body = None


def _without_markers(objects: Any) -> Iterator[str]:
    """Consoles make an empty object for each folder, and obstore drops its closing slash. Empty
    objects with no file ending, such as Spark's _SUCCESS, are no data either."""
    for entry, following in itertools.zip_longest(objects, objects[1:]):
        path = entry["path"]
        has_children = following is not None and following["path"].startswith(path + "/")
        if entry["size"] or ("." in path.rpartition("/")[2] and not has_children):
            yield path


def _info(meta: Any) -> Info:
    return Info(meta["size"], meta["e_tag"])


def _settings(options: Options) -> dict[str, Any]:
    settings = dict(options.cloud)
    client: dict[str, Any] = {
        "timeout": _NO_DEADLINE,
        "connect_timeout": timedelta(seconds=options.connect_timeout),
        "read_timeout": timedelta(seconds=options.idle_timeout),
    }
    if options.headers:
        client["default_headers"] = options.headers
    if any(endpoint.lower().startswith("http://") for endpoint in options.endpoints()):
        client["allow_http"] = True
    client |= {key: settings.pop(key) for key in _CLIENT_KEYS if key in settings}
    settings["client_options"] = client | dict(settings.get("client_options") or {})
    settings["retry_config"] = {
        "max_retries": options.retries,
        "retry_timeout": timedelta(seconds=min(options.timeout, _NO_DEADLINE.total_seconds())),
        "backoff": {
            "init_backoff": timedelta(seconds=pacing.FIRST_BACKOFF_SECONDS),
            "max_backoff": timedelta(seconds=pacing.LONGEST_BACKOFF_SECONDS),
            "base": 2,
        },
    } | dict(settings.get("retry_config") or {})
    return settings


@contextlib.contextmanager
def _as_failures() -> Iterator[None]:
    try:
        yield
    except exceptions.NotModifiedError:
        raise Unchanged from None
    except (exceptions.BaseError, OSError, TypeError, ValueError) as error:
        raise _failure(error) from None


def _failure(error: Exception) -> Failure:
    text = str(error).partition("\n\nDebug source:")[0]
    if status := _STATUS.search(text):  # the rest of an error's body may quote the credentials
        code = int(status[1][:3])
        kind = _RangeRefused if code == 416 else Failure
        reason = f"HTTP {status[1].strip()}" + (f" ({status[2]})" if status[2] else "")
        return kind(reason, missing=code == 404, transient=code == 429 or code >= 500, retried=True)
    if "NotPartial" in str(error) or "UnexpectedRange" in str(error):
        return _RangeRefused(text)
    return Failure(text, transient="HTTP error" in text, retried=True)
