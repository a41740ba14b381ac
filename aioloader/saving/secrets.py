"""Taking credentials out of what is saved."""

import os
import re
import warnings
from collections.abc import Mapping
from typing import Any

from aioloader.storage import locations
from aioloader.storage.secrets import without_secrets

HARMLESS_OPTIONS = frozenset(
    {"retries", "max_bytes", "per_host", "connect_timeout", "idle_timeout", "timeout", "hedge"}
)
"""Not an endpoint either, or a file from elsewhere could have requests signed for its own host."""

_IN_URLS = "the passwords and signatures in URLs"


class Scrubber:
    def __init__(self, keep_queries: bool) -> None:
        self._keep_queries = keep_queries
        self._left_out: dict[str, None] = {}

    def location(self, location: str) -> str:
        parts = locations.split(location)
        if not parts.scheme:
            # Paths are absolute. Anything else is a broken URL, whose sample fails in any case.
            safe = location if os.path.isabs(location) else locations.shown_as_url(location)
            if safe != location:
                self._left_out[_IN_URLS] = None
            return safe
        safe = without_secrets(location)
        left = locations.split(safe)
        in_path = left.scheme in locations.WEB_SCHEMES and re.search(";[^/]*=", left.path)
        if ("?" in left.query[:-1] or in_path) and not self._keep_queries:
            raise ValueError(
                f"{locations.shown(location).partition(';')[0]} has a query, which may hold a "
                "secret. If it holds none, pass keep_queries=True"
            )
        if safe != location:
            self._left_out[_IN_URLS] = None
        return left.origin + left.path + left.query

    def storage_options(self, options: Mapping[str, Any]) -> dict[str, Any]:
        if options.keys() - HARMLESS_OPTIONS:
            self._left_out["headers and the settings of buckets"] = None
        return {key: value for key, value in options.items() if key in HARMLESS_OPTIONS}

    def warn(self) -> None:
        if self._left_out:
            warnings.warn(
                f"to_json left out {', and '.join(self._left_out)}. Give from_json the "
                "storage_options that the data needs.",
                stacklevel=3,
            )
