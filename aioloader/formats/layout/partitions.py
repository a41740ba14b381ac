"""`key=value` folders as columns, as Hive and Spark write them."""

import os
import re
from collections.abc import Sequence
from urllib.parse import unquote

from aioloader.storage import locations

PARTITION = re.compile(r"([A-Za-z_][\w.-]*)=(.*)")

_NULL = "__HIVE_DEFAULT_PARTITION__"
_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,17}")

Value = str | int | None


class Partitions:
    """The columns that the folders below a source give. One holds integers only if all are."""

    def __init__(
        self, entries: Sequence[str] = (), files: Sequence[str] = (), v1: bool = False
    ) -> None:
        self._given = {step for entry in entries for step in _folders(f"{entry}/")}
        self._v1 = v1
        self.kinds: dict[str, type] = {}
        for location in files:
            for key, text in self._texts(location).items():
                if text != _NULL and not _INTEGER.fullmatch(text):
                    self.kinds[key] = str
                self.kinds.setdefault(key, int)

    def _texts(self, location: str) -> dict[str, str]:
        steps = (step for step in _folders(location) if step not in self._given)
        return {found[1]: found[2] for found in map(PARTITION.fullmatch, steps) if found}

    def of(self, location: str) -> dict[str, Value]:
        """None where the file has no folder for a key."""
        texts = self._texts(location)
        if self._v1:
            return {k: _value(t, int if _INTEGER.fullmatch(t) else str) for k, t in texts.items()}
        return {key: _value(texts.get(key, _NULL), kind) for key, kind in self.kinds.items()}


def _value(text: str, kind: type) -> Value:
    return None if text == _NULL else int(text) if kind is int else unquote(text)


def _folders(location: str) -> list[str]:
    if "=" not in location and "%" not in location:
        return []
    parts = locations.split(location)
    steps = parts.path.replace(os.sep, "/").split("/")[:-1]
    return list(map(unquote, steps)) if parts.scheme in locations.WEB_SCHEMES else steps
