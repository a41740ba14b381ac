"""One request, as HTTP and the object stores both make it. Retrying is not their business."""

import socket
from typing import NamedTuple, Protocol, Self

from aioloader.errors import SourceNotFoundError, StorageError, printable
from aioloader.storage import locations
from aioloader.storage.interface import Info

TRANSIENT_STATUSES = (408, 425, 429, 500, 502, 503, 504, 520, 521, 522, 523, 524)


class Request(NamedTuple):
    location: str
    start: int = 0
    stop: int | None = None
    version: str | None = None
    """Fail if the file has another."""
    unless: str | None = None
    """Raise `Unchanged` if the file has this version."""
    raw: bool = False
    """Leave a Content-Encoding as it is."""

    @property
    def ranged(self) -> bool:
        return self.start > 0 or self.stop is not None

    def check_version(self, found: str | None) -> None:
        if found is not None and found == self.unless:
            raise Unchanged
        if self.version not in (None, found):
            raise ChangedError.at(self.location)


class Reply(Protocol):
    info: Info
    start: int
    """Where in the file the body begins."""
    whole: bool
    """The body is the whole file, whatever was asked for."""
    encoded: bool
    """It came with a Content-Encoding, so no range of it can be asked for."""

    async def chunk(self) -> bytes:
        """More of the body, or nothing at its end."""

    def close(self) -> None: ...


class Transport(Protocol):
    times_itself: bool
    """It enforces the idle timeout."""

    async def request(self, request: Request, keep_alive: bool) -> Reply: ...

    async def close(self) -> None: ...


class Unchanged(Exception):
    """The file still has the version that the caller holds."""


class Failure(Exception):
    """Why a request failed, in words that are safe to log."""

    def __init__(
        self,
        reason: str,
        *,
        code: str = "bad_reply",
        transient: bool = False,
        missing: bool = False,
        throttled: bool = False,
        retry_after: float | None = None,
    ) -> None:
        wish = f", with Retry-After {retry_after:g} s" if retry_after else ""
        super().__init__(printable(locations.scrubbed(reason)) + wish)
        self.code = code
        """The kind of cause, as a ledger names it."""
        self.transient = transient
        self.missing = missing
        self.throttled = throttled
        self.retry_after = retry_after
        self.over_quota = False
        """The wait is the service's ordinary way of working, and so counts towards no timeout."""

    @classmethod
    def of_status(cls, status: int, reason: str, retry_after: float | None = None) -> Self:
        return cls(
            reason,
            code=f"http_{status}",
            transient=status in TRANSIENT_STATUSES,
            missing=status in (404, 410),
            throttled=status == 429,
            retry_after=retry_after,
        )

    @classmethod
    def too_large(cls, cap: int) -> "Failure":
        return cls(f"it is too large: over max_bytes={cap:,}", code="too_large")

    @classmethod
    def timed_out(cls, reason: str) -> "Failure":
        return cls(f"timed out: {reason}", code="timeout", transient=True)

    @classmethod
    def dropped(cls, reason: str) -> "Failure":
        return cls(reason, code="connection", transient=True)

    @classmethod
    def of_lookup(cls, host: str, error: OSError) -> "Failure":
        unknown = error.errno in (socket.EAI_NONAME, getattr(socket, "EAI_NODATA", None))
        code = "unknown_host" if unknown else "dns_failure"
        return cls(f"can't look up {host}: {error.strerror}", code=code, transient=not unknown)

    def for_user(self, action: str, location: str, tries: int = 1) -> StorageError:
        """Raise it outside any `except` block: other libraries' errors hold whole URLs."""
        kind = SourceNotFoundError if self.missing else StorageError
        kind = InterruptedTransfer if self.transient else kind
        count = f" (tried {tries} times)" if tries > 1 else ""
        error = kind(f"can't {action} {locations.shown(location)}: {self}{count}")
        error._reason = self.code, str(self)
        return error


class InterruptedTransfer(StorageError):
    """Trying again later may well succeed."""


class ChangedError(StorageError):
    _reason = "changed", "it changed while it was being read"

    @classmethod
    def at(cls, location: str) -> "ChangedError":
        return cls(f"can't read {locations.shown(location)}: {cls._reason[1]}")


class EmptyReply:
    """The answer to a range that starts at or past the end."""

    whole = encoded = False

    def __init__(self, info: Info, start: int) -> None:
        self.info, self.start = info, start

    async def chunk(self) -> bytes:
        return b""

    def close(self) -> None:
        pass
