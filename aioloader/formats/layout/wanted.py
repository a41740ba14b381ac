"""`split=`, `config=` and `layout=`."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from aioloader import arguments
from aioloader.errors import FormatError

ALL = "all"

_MOST_NAMED = 20


class LayoutError(FormatError, ValueError):
    """A folder can't be read as it was asked for, so either it or an option may be at fault."""


class Wanted(NamedTuple):
    """The part of a folder that the user asked for."""

    split: str | None = None
    config: str | None = None
    v1: bool = False
    """Every file is taken as it lies, which is what pipelines and ledgers of version 1 mean."""

    @classmethod
    def parse(cls, split: Any, config: Any, layout: Any) -> "Wanted":
        for option, value in (("split", split), ("config", config)):
            if not isinstance(value, str | None):
                raise TypeError(f"{option} must be one name, not {value!r}")
        wanted = cls(split, config, arguments.choice("layout", layout, ("auto", "v1")) == "v1")
        if wanted.v1 and wanted.chooses:
            raise ValueError('layout="v1" takes every file, so it has no split= or config=')
        return wanted

    @property
    def chooses(self) -> bool:
        return self.split not in (None, ALL) or self.config is not None

    def refuse_choice(self, source: str) -> None:
        if self.chooses:
            raise LayoutError(
                f"split= and config= choose within a folder, and {source} is not one. Give its "
                "folder, or leave them out"
            )


def some(names: Iterable[str], most: int = _MOST_NAMED) -> str:
    """Names for a message."""
    listed = list(names)
    more = f" and {len(listed) - most:,} more" * (len(listed) > most)
    return ", ".join(f'"{name}"' for name in listed[:most]) + more
