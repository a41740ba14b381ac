"""One bucket as obstore reaches it: its settings, its region, and its errors as ours."""

import asyncio
import contextlib
import re
from collections.abc import Awaitable, Callable, Iterator
from datetime import timedelta
from typing import Any, TypeVar

from obstore import exceptions
from obstore.store import S3Store, from_url

from aioloader.runtime import backoff
from aioloader.storage.aws import Account
from aioloader.storage.options import DEFAULT_RETRIES, Options
from aioloader.storage.s3 import S3Bucket
from aioloader.storage.transport import Failure, Unchanged
from aioloader.storage.web import Web

T = TypeVar("T")

RANGE_REFUSED = "http_416"
"""The range passed the end of the object, or the server doesn't do ranges."""
ODD_KEY = "odd_key"

# Given beside the keys of a bucket, these make obstore panic.
_CLIENT_KEYS = (
    *("allow_http", "allow_invalid_certificates", "default_content_type", "default_headers"),
    *("http1_only", "http2_only", "pool_idle_timeout", "pool_max_idle_per_host", "read_timeout"),
    *("proxy_ca_certificate", "proxy_excludes", "proxy_url", "randomize_addresses"),
    *("root_certificate", "user_agent"),
)
# Its own deadline covers the body, and so would end any long download.
_NO_DEADLINE = timedelta(days=365)
_UNTIL_THE_TIMEOUT = 1_000_000
_STATUS = re.compile(r"status code: (\d{3}[\w ]*)(?:.*?<Code>(\w+)</Code>)?", re.DOTALL)
_MAY_BE_THE_REGION = ("http_301", "http_400")


class Bucket:
    """Making it blocks, since it may read a profile."""

    def __init__(self, origin: str, options: Options, web: Callable[[], Web]) -> None:
        self.origin, self._options = origin, options
        self._settings = _settings(options)
        self._stores: dict[int, Any] = {}
        self._finding_region = asyncio.Lock()
        self.is_refusing = False
        self.s3: S3Bucket | None = None
        profile = self._settings.pop("profile", None)
        if origin.startswith("s3:"):
            provider = self._settings.pop("credential_provider", None)
            with as_failures():
                given = S3Store.from_url(origin, **self._settings).config  # under one name each
            config = {**getattr(provider, "config", {}), **given}
            self.s3 = S3Bucket(origin, Account(config, profile, provider), web)
            self._settings = {
                key: self._settings.get(key) for key in ("client_options", "retry_config")
            } | {key: config[key] for key in config if key != "bucket"}

    def store(self, retries: int = 0) -> Any:
        """obstore's store. It retries only if asked to, since a `Transfer` does so itself."""
        if retries not in self._stores:
            settings = dict(self._settings)
            settings["retry_config"] = {"max_retries": retries} | settings["retry_config"]
            if self.s3 is not None:
                account = self.s3.account
                settings |= {**account.added, "credential_provider": account.provider}
                if account.added.get("endpoint", "").lower().startswith("http://"):
                    settings["client_options"] = {"allow_http": True} | settings["client_options"]
            with as_failures():
                self._stores[retries] = from_url(self.origin, **settings)
        return self._stores[retries]

    def retrying_store(self) -> Any:
        """For listing and writing. A bucket that has answered is waited for, up to the timeout."""
        if self._options.retries is not None:
            return self.store(self._options.retries)
        has_answered = self.origin in self._options.learnt.witnesses
        return self.store(_UNTIL_THE_TIMEOUT if has_answered else DEFAULT_RETRIES)

    async def in_its_region(self, ask: Callable[[], Awaitable[T]]) -> T:
        """Ask, and ask again if S3 says that the bucket is in another region."""
        s3 = self.s3
        tried = s3 and s3.account.region
        try:
            return await ask()
        except Failure as failure:
            if s3 is None or failure.code not in _MAY_BE_THE_REGION:
                raise
            async with self._finding_region:
                if s3.account.region == tried:
                    if (region := await s3.find_region()) in (None, tried):
                        raise _naming(s3.account.region, failure) from None
                    s3.account.set("region", str(region))
                    self._stores.clear()
        try:
            return await ask()
        except Failure as failure:
            raise _naming(s3.account.region, failure) from None


def _naming(region: str, failure: Failure) -> Failure:
    if failure.code != "http_301":
        return failure
    hint = f"It was asked for in {region}: check the region and the endpoint in storage_options"
    return Failure(f"{failure}. {hint}", code=failure.code)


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
        "retry_timeout": timedelta(seconds=min(options.timeout, _NO_DEADLINE.total_seconds())),
        "backoff": {
            "init_backoff": timedelta(seconds=backoff.FIRST_BACKOFF_SECONDS),
            "max_backoff": timedelta(seconds=backoff.LONGEST_BACKOFF_SECONDS),
            "base": 2,
        },
    } | dict(settings.get("retry_config") or {})
    return settings


@contextlib.contextmanager
def as_failures() -> Iterator[None]:
    try:
        yield
    except exceptions.NotModifiedError:
        raise Unchanged from None
    except (exceptions.BaseError, OSError, TypeError, ValueError) as error:
        raise _failure(error) from None


def _failure(error: Exception) -> Failure:
    text = str(error).partition("\n\nDebug source:")[0]
    if isinstance(error, exceptions.InvalidPathError):
        return Failure(text, code=ODD_KEY)
    if status := _STATUS.search(text):  # the rest of an error's body may quote the credentials
        reason = f"HTTP {status[1].strip()}" + (f" ({status[2]})" if status[2] else "")
        return Failure.of_status(int(status[1][:3]), reason)
    if "BareRedirect" in str(error):
        return Failure.of_status(301, "HTTP 301 Moved Permanently")
    if "NotPartial" in str(error) or "UnexpectedRange" in str(error):
        return Failure(text, code=RANGE_REFUSED)
    return Failure.dropped(text) if "HTTP error" in text else Failure(text)
