"""`storage_options`: the keys that aioloader reads, and the rest, for obstore or fsspec."""

import os
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from aioloader import arguments
from aioloader.storage import locations

DEFAULT_MAX_BYTES = 128 * 1024 * 1024
DEFAULT_RETRIES = 10
"""If a fifth of all requests fail, one read in 50 million then does."""

_ENDPOINT_KEY = re.compile("endpoint|account_name|base_url", re.IGNORECASE)
_ENDPOINT_VARIABLES = (
    *("AWS_ENDPOINT", "AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3"),
    *("AZURE_STORAGE_ACCOUNT_NAME", "AZURE_STORAGE_ENDPOINT"),
)
_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_CONTROL = re.compile(r"[\x00-\x08\x0a-\x1f\x7f]")


@dataclass(slots=True)
class Learnt:
    """What a dataset has learnt of its servers. It outlasts the connections, and is pickled."""

    witnesses: dict[str, str] = field(default_factory=dict)
    """For each origin that has answered, a location that it served."""
    commits: dict[tuple[str, str], str] = field(default_factory=dict)
    """For a repository on the hub and a branch, the commit that is read."""


@dataclass(frozen=True, slots=True)
class Options:
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)
    retries: int | None = None
    """None stands for `DEFAULT_RETRIES`, and for no limit while the whole host is down."""
    max_bytes: int | None = None
    per_host: int = 128
    connect_timeout: float = 10.0
    idle_timeout: float = 30.0
    timeout: float = 300.0
    hedge: bool = True
    cloud: Mapping[str, Any] = field(default_factory=dict, repr=False)
    learnt: Learnt = field(default_factory=Learnt, repr=False, compare=False)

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

    def servers_of(self, location: str) -> str:
        """What, besides its URL, says which file a location is. It may be secret: store a hash."""
        if locations.is_fsspec(location):
            return repr(sorted(self.cloud.items()))  # any of them may name the server
        in_bucket = locations.split(location).scheme in locations.CLOUD_SCHEMES
        return " ".join(self.endpoints()) if in_bucket else ""

    def endpoints(self) -> list[str]:
        """The servers and accounts that these options or the environment put buckets on."""
        given = {**self.cloud, **(self.cloud.get("config") or {})}
        named = [str(value) for key, value in given.items() if _ENDPOINT_KEY.search(key)]
        servers = sorted(named or filter(None, map(os.environ.get, _ENDPOINT_VARIABLES)))
        has_keys = "AWS_ACCESS_KEY_ID" in os.environ or any("key" in key.lower() for key in given)
        profile = given.get("profile") or (None if has_keys else os.environ.get("AWS_PROFILE"))
        return servers or [f"profile {profile}"] * bool(profile)  # which may name a server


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
