"""What every source of bytes offers."""

from collections.abc import AsyncGenerator
from typing import NamedTuple, Protocol


class Info(NamedTuple):
    """What is known of a whole file. None where a server doesn't say."""

    size: int | None
    version: str | None
    """Changes when the content does."""

    @property
    def pins_bytes(self) -> bool:
        """A weak ETag promises the same meaning, but not the same bytes."""
        return self.version is not None and not self.version.startswith("W/")


class Content(NamedTuple):
    data: bytes
    info: Info


class Store(Protocol):
    """Every failure is a `StorageError` that names the location.

    Given a `version`, a read fails unless the file still has it. So several reads of one file
    never mix old bytes with new.
    """

    def list(self, folder: str, depth: int | None = None) -> AsyncGenerator[list[str], None]:
        """Pages of the visible files, at most `depth` levels down, in no particular order.

        They are relative to `folder`, with slashes, and `locations.join` makes locations of them.
        """

    async def stat(self, location: str) -> Info: ...

    async def read(
        self, location: str, start: int = 0, stop: int | None = None, version: str | None = None
    ) -> bytes:
        """The bytes from `start` to `stop`, cut short at the end of the file."""

    def chunks(
        self, location: str, start: int = 0, version: str | None = None
    ) -> AsyncGenerator[bytes, None]:
        """All the bytes from `start` on, in bounded memory. Close it if you leave early."""


def is_hidden(name: str) -> bool:
    return name.startswith(".") or name == "__MACOSX"
