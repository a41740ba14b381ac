"""What passes from the list to the shards, and the reasons that a URL can fail for."""

import re
from typing import Any, NamedTuple

OK = "ok"

_TRANSIENT = re.compile(
    r"timeout|connection|dns_failure|changed|robots_unreachable|http_(408|425|429|5\d\d)"
)
_NEVER_ASKED = frozenset({"bad_row", "invalid_url", "private_address", "robots"})
_ANSWERED_WELL = frozenset(
    {OK, "opted_out", "too_large", "too_many_pixels", "too_small", "bad_aspect", "hash_mismatch"}
)


def is_transient(status: str) -> bool:
    return _TRANSIENT.fullmatch(status) is not None


def shows_a_working_network(status: str) -> bool | None:
    """None where it tells nothing. A proxy's error page is no sign that anything works."""
    return None if status in _NEVER_ASKED else status in _ANSWERED_WELL


class Row(NamedTuple):
    number: int
    """In the whole list, from 0."""
    url: str
    caption: str | None = None
    hash: str | None = None
    kept: dict[str, Any] | None = None
    problem: str | None = None
    """Why the row can't be read."""

    @property
    def key(self) -> str:
        return f"{self.number:09d}"


class Attempt(NamedTuple):
    """A row, and what has come of it so far."""

    row: Row
    status: str = OK
    error: str | None = None
    final_url: str | None = None
    data: bytes = b""
    size: int | None = None
    """Of the download, like `sha256`."""
    sha256: str | None = None
    shape: tuple[int, int] | None = None
    original_shape: tuple[int, int] | None = None

    def failed(self, status: str, error: str) -> "Attempt":
        return self._replace(status=status, error=error, data=b"")
