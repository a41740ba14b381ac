"""`storage_options`: the keys that aioloader reads, and the rest, which are obstore's."""

import os
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from aioloader import arguments

DEFAULT_MAX_BYTES = 128 * 1024 * 1024

_ENDPOINT_KEY = re.compile("endpoint|account_name|base_url", re.IGNORECASE)
_ENDPOINT_VARIABLES = (
    *("AWS_ENDPOINT", "AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3"),
    *("AZURE_STORAGE_ACCOUNT_NAME", "AZURE_STORAGE_ENDPOINT"),
)
_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_CONTROL = re.compile(r"[\x00-\x08\x0a-\x1f\x7f]")


@dataclass(frozen=True, slots=True)
class Options:
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)
    retries: int = 10
    """If a fifth of all requests fail, one read in 50 million then does."""
    max_bytes: int | None = None
    per_host: int = 128
    connect_timeout: float = 10.0
    idle_timeout: float = 30.0
    timeout: float = 300.0
    hedge: bool = True
    cloud: Mapping[str, Any] = field(default_factory=dict, repr=False)

    @classmethod
    def parse(cls, storage_options: Mapping[str, Any] | None, **arguments_given: Any) -> "Options":
        """Arguments that aren't None win over the same keys in `storage_options`."""
        if not isinstance(storage_options, Mapping | None):
            raise TypeError(f"storage_options must be a dict, not {type(storage_options).__name__}")
        given = dict(storage_options or {})
        given.update({key: value for key, value in arguments_given.items() if value is not None})
        ours = {
            key: check(key, value)
            for key, check in _CHECKS.items()
            if (value := given.pop(key, None)) is not None
        }
        return cls(**ours, cloud=given)

    def endpoints(self) -> list[str]:
        """The servers and accounts that these options or the environment put buckets on."""
        given = {**self.cloud, **(self.cloud.get("config") or {})}
        named = [str(value) for key, value in given.items() if _ENDPOINT_KEY.search(key)]
        return sorted(named or filter(None, map(os.environ.get, _ENDPOINT_VARIABLES)))


def _headers(name: str, headers: Any) -> dict[str, str]:
    if not isinstance(headers, Mapping):
        raise TypeError(f"{name} must be a dict, not {type(headers).__name__}")
    for key, value in headers.items():  # values are often secret, so no message shows one
        if not (isinstance(key, str) and isinstance(value, str)):
            raise TypeError(f"{name} must map text to text, and the entry {key!r} doesn't")
        if not _HEADER_NAME.fullmatch(key) or _CONTROL.search(value):
            raise ValueError(f"the header {key!r} holds a line break or another illegal character")
    return {key.title(): value for key, value in headers.items()}


_CHECKS: dict[str, Callable[[str, Any], Any]] = {
    "headers": _headers,
    "retries": lambda name, value: arguments.integer(name, value, minimum=0),
    "max_bytes": arguments.byte_size,
    "per_host": lambda name, value: arguments.integer(name, value, minimum=1),
    "connect_timeout": arguments.positive,
    "idle_timeout": arguments.positive,
    "timeout": arguments.positive,
    "hedge": arguments.flag,
}
