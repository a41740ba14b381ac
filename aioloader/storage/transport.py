"""One request, as HTTP and the object stores both make it. Retrying is not their business."""

from typing import NamedTuple, Protocol

from aioloader.errors import SourceNotFoundError, StorageError
from aioloader.storage import locations
from aioloader.storage.interface import Info


class Request(NamedTuple):
    location: str
    start: int = 0
    stop: int | None = None
    version: str | None = None
    """Fail if the file has another."""
    unless: str | None = None
    """Raise `Unchanged` if the file has this version."""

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

    async def chunk(self) -> bytes:
        """More of the body, or nothing at its end."""

    def close(self) -> None: ...


class Transport(Protocol):
    times_itself: bool
    """It enforces the idle timeout, and is silent while it retries."""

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
        transient: bool = False,
        retried: bool = False,
        missing: bool = False,
        throttled: bool = False,
        retry_after: float | None = None,
    ) -> None:
        wish = f", with Retry-After {retry_after:g} s" if retry_after else ""
        super().__init__(locations.scrubbed(reason) + wish)
        self.transient = transient
        self.retried = retried
        """The transport has already used up the retries."""
        self.missing = missing
        self.throttled = throttled
        self.retry_after = retry_after

    @classmethod
    def too_large(cls, cap: int) -> "Failure":
        return cls(f"it is too large: over max_bytes={cap:,}")

    def for_user(self, action: str, location: str, tries: int = 1) -> StorageError:
        """Raise it outside any `except` block: other libraries' errors hold whole URLs."""
        kind = SourceNotFoundError if self.missing else StorageError
        kind = InterruptedTransfer if self.transient else kind
        count = f" (tried {tries} times)" if tries > 1 else ""
        return kind(f"can't {action} {locations.shown(location)}: {self}{count}")


class InterruptedTransfer(StorageError):
    """Trying again later may well succeed."""


class ChangedError(StorageError):
    @classmethod
    def at(cls, location: str) -> "ChangedError":
        return cls(f"can't read {locations.shown(location)}: it changed while it was being read")


class EmptyReply:
    """The answer to a range that starts at or past the end."""

    whole = False

    def __init__(self, info: Info, start: int) -> None:
        self.info, self.start = info, start

    async def chunk(self) -> bytes:
        return b""

    def close(self) -> None:
        pass
