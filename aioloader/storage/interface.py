"""What every source of bytes offers."""

import itertools
from collections.abc import AsyncGenerator, Iterable
from typing import NamedTuple, Protocol


class Info(NamedTuple):
    """What is known of a whole file. None where a server doesn't say."""

    size: int | None
    version: str | None
    """Changes when the content does."""
    open_ended: bool = False
    """Only the closing of its connection marks its end, so a cut can't be seen."""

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

    def list(
        self, folder: str, depth: int | None = None, folders: bool = False
    ) -> AsyncGenerator[list[str], None]:
        """Pages of the visible files, at most `depth` levels down, in no particular order.

        They are relative to `folder`, with slashes, and `locations.join` makes locations of them.
        With `folders`, a remote store also names folders, each with a closing slash: at least
        those that no visible file lies in, and some of them more than once. At a `depth` of 1 it
        names them all.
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


def visible(paths: Iterable[str], depth: int | None, folders: bool) -> list[str]:
    """What `Store.list` gives of these files and folders. A hidden one still shows its parent."""
    found = []
    for path in paths:
        steps = path.split("/")
        if any(map(is_hidden, steps)):
            steps = [*itertools.takewhile(lambda step: not is_hidden(step), steps), ""]
            path = "/".join(steps)
        if folders and depth == 1 and len(steps) > 1:
            path = "/".join(steps := [steps[0], ""])
        levels = len(steps) - steps.count("")
        if levels and levels <= (depth or levels) and (folders or steps[-1]):
            found.append(path)
    return found
