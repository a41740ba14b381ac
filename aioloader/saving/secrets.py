"""Taking credentials out of what is saved."""

import os
import re
import warnings
from collections.abc import Mapping
from typing import Any

from aioloader.storage import locations

HARMLESS_OPTIONS = frozenset(
    {"retries", "max_bytes", "per_host", "connect_timeout", "idle_timeout", "timeout", "hedge"}
)
"""Not an endpoint either, or a file from elsewhere could have requests signed for its own host."""

_IN_URLS = "the passwords and signatures in URLs"
_SECRET = re.compile(
    r"x-(amz|goog)-.*|(.*[-_])?(sig|signature|token|secret|passw(or)?d|credentials?|auth)"
    r"|(api|access|secret)[-_]?(key|token)",
    re.IGNORECASE,
)
_BESIDE_A_SIGNATURE = re.compile(
    r"expires|policy|key-pair-id|awsaccesskeyid|googleaccessid"
    r"|s[eprtvis]|s(pr|rt|ip)|sk(oid|tid|[tesv])",
    re.IGNORECASE,
)


def _without(names: re.Pattern[str], fields: list[str]) -> list[str]:
    return [field for field in fields if not names.fullmatch(field.partition("=")[0])]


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
        bare = locations.shown(location).removesuffix("?...")
        fields = parts.query[1:].split("&") if parts.query[1:] else []
        kept = _without(_SECRET, fields)
        kept = kept if kept == fields else _without(_BESIDE_A_SIGNATURE, kept)
        in_path = parts.scheme in locations.WEB_SCHEMES and re.search(";[^/]*=", parts.path)
        if (kept or in_path) and not self._keep_queries:
            raise ValueError(
                f"{locations.shown(location).partition(';')[0]} has a query, which may hold a "
                "secret. If it holds none, pass keep_queries=True"
            )
        if kept != fields or not bare.startswith(parts.origin):
            self._left_out[_IN_URLS] = None
        return bare + "?" * bool(kept) + "&".join(kept)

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
