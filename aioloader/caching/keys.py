"""What an entry is kept under: the recipe that made it, and the version of its file."""

import enum
import functools
import hashlib
import json
from collections.abc import Sequence
from pathlib import PurePath
from typing import Any, NamedTuple

import numpy as np

from aioloader.codecs import native
from aioloader.codecs.tagged import to_tagged
from aioloader.transforms.base import Transform

# Raise it with any change to what a format, a codec or a built-in step gives. It is not the
# release's number, so that an upgrade which changes no sample keeps every cache.
_RESULTS_VERSION = 2
_LIBRARIES = (
    *("numpy", "numexpr", "pillow", "simplejpeg", "cykooz.resizer"),
    *("soundfile", "soxr", "av"),
)

KEY_ADVICE = 'Pass key="a name and version" to cache, and change it whenever {} changes'


class Identity(NamedTuple):
    """Which sample this is, wherever it comes in its dataset."""

    file: str
    version: str
    row: int = 0

    @property
    def key(self) -> bytes:
        return _digest(f"{self.file}\0{self.version}\0{self.row}", 16)


def _digest(text: str, size: int) -> bytes:
    return hashlib.blake2b(text.encode(errors="surrogatepass"), digest_size=size).digest()


def short_hash(text: str) -> int:
    """For finding entries that are out of date. A clash can only waste room."""
    return int.from_bytes(_digest(text, 8), "little")


def describe(value: Any) -> str:
    """Text for plain data that is the same in every process, and differs wherever it does."""
    return json.dumps(to_tagged(value, _plain))


def _plain(value: Any) -> Any:
    return sorted(map(describe, value)) if isinstance(value, set | frozenset) else repr(value)


def describe_steps(steps: Sequence[Transform], vouched: bool) -> str:
    """Nothing tells when a user's code has changed, so it is refused unless their key `vouched`."""

    def other(part: Any) -> Any:
        if isinstance(part, Transform) and (vouched or is_built_in(part)):
            return to_tagged([part._name, part._options(), part._field, part._mask], other)
        is_type = isinstance(part, type) and part.__module__ in ("builtins", "numpy")
        if is_type or isinstance(part, np.dtype | range | set | frozenset | enum.Enum | PurePath):
            return _plain(part)
        name = getattr(part, "__qualname__", type(part).__qualname__)
        if not vouched:
            raise ValueError(
                f"a folder cache can't tell when {name} has changed. {KEY_ADVICE.format('that')}, "
                "or put the step after the cache"
            )
        if isinstance(part, functools.partial):
            return to_tagged([part.func, part.args, part.keywords], other)
        return name

    return json.dumps(to_tagged(list(steps), other))


def is_built_in(value: object) -> bool:
    return type(value).__module__.startswith("aioloader.")


def recipe_name(source: object, steps: Sequence[Transform], key: str | None) -> str:
    """A hash of all that decides a sample besides its file. It blocks."""
    recipe = [source, describe_steps(steps, key is not None), key, software()]
    return _digest(describe(recipe), 16).hex()


def software() -> list[object]:
    """Each way of decoding and resizing rounds a little differently."""
    return [_RESULTS_VERSION, native.extension is not None, *map(_version_of, _LIBRARIES)]


@functools.cache
def _version_of(library: str) -> str | None:
    import importlib.metadata  # which takes a while

    try:
        return importlib.metadata.version(library)
    except importlib.metadata.PackageNotFoundError:
        return None
