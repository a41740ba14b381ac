"""`to_json` and `from_json`: transforms and datasets as text, which holds no code and no secret."""

import inspect
import json
import os
from collections.abc import Mapping
from typing import Any

from aioloader import arguments
from aioloader.codecs.tagged import from_tagged, tag, to_tagged
from aioloader.datasets.base import Dataset
from aioloader.errors import FormatError, UnsavableError
from aioloader.saving import calls
from aioloader.saving.migration import from_version_1, with_former_defaults
from aioloader.saving.secrets import Scrubber
from aioloader.storage.cache import DiskCache
from aioloader.transforms.base import Transform

VERSION = 2

_FORMAT = "aioloader pipeline"


class UnreadablePipelineError(FormatError, ValueError):
    """The text is an argument too, so `except ValueError` catches this as well."""


def _identity(value: Any) -> object:
    """Each look-up of a method makes a new object, which equals the last."""
    return value if inspect.isroutine(value) else id(value)


def to_json(x: Any, *, objects: Mapping[str, Any] | None = None, keep_queries: bool = False) -> str:
    """Built-in transforms, file datasets, synthetic ones and their views, as text for `from_json`.

    Functions and tokenizers are saved as their names in `objects`, and refused without one. So is
    the class of an `al.Transform` of your own, whose arguments are saved with it.
    Passwords, signatures, headers and buckets' keys are left out. Any other part of a URL's query
    is refused, unless `keep_queries` says that it is no secret.
    """
    names = {_identity(value): name for name, value in (objects or {}).items()}
    scrubber = Scrubber(arguments.flag("keep_queries", keep_queries))

    def described(value: Any) -> Any:
        if _identity(value) in names:
            return tag("object", names[_identity(value)])
        if (type_name := calls.name_of_type(value)) is not None:
            return tag("type", type_name)
        if isinstance(value, type) and issubclass(value, Transform):
            raise UnsavableError(
                f"{value.__name__} can't be saved without a name for its class. Pass "
                f'objects={{"{value.__name__}": {value.__name__}}} to both to_json and from_json'
            )
        if (call := calls.call_for(value, scrubber)) is None:
            name = getattr(value, "__qualname__", None) or type(value).__qualname__
            raise UnsavableError(
                f"{name} can't be saved: only built-in transforms, file datasets and their views "
                "can. Give it a name, with objects={name: it} in both to_json and from_json"
            )
        return tag("call", call.name, to_tagged(call.options, described))

    saved = {"format": _FORMAT, "version": VERSION, "pipeline": to_tagged(x, described)}
    if not _is_pipeline(x):
        raise UnsavableError(f"to_json takes transforms and datasets, not {x!r:.60}")
    scrubber.warn()
    return json.dumps(saved, indent=1)


def _is_pipeline(value: Any) -> bool:
    if isinstance(value, dict | list | tuple):
        return all(map(_is_pipeline, value.values() if isinstance(value, dict) else value))
    return callable(value) or isinstance(value, Dataset)


def from_json(
    text: str | bytes,
    *,
    objects: Mapping[str, Any] | None = None,
    storage_options: Mapping[str, Any] | None = None,
    cache: DiskCache | None = None,
    cache_folder: str | os.PathLike[str] | None = None,
) -> Any:
    """What `to_json` was given. It imports nothing and reads no data.

    It calls only aioloader's own constructors, and the `al.Transform` classes in `objects`.
    `storage_options` and `cache` go to each dataset over files. `cache_folder` is the `folder` of
    each `Dataset.cache` that had one: the text never says where to write.
    """

    def named(name: str) -> Any:
        if name not in (objects or {}):
            raise ValueError(f"it needs objects={{{name!r}: ...}}")
        return (objects or {})[name]

    def make(name: str, options: Any) -> Any:
        if saved["version"] == 1 and isinstance(options, dict):
            options = from_version_1(name, options)
        if isinstance(options, dict):
            options = with_former_defaults(name, options)
        return calls.make(name, options, storage_options, cache, cache_folder)

    try:
        saved = json.loads(text.removeprefix("\ufeff") if isinstance(text, str) else text)
        if (
            not isinstance(saved, dict)
            or saved.get("format") != _FORMAT
            or not saved.keys() >= {"version", "pipeline"}
        ):
            raise ValueError("it was not written by al.to_json")
        if saved["version"] not in (1, VERSION):
            raise ValueError(
                f"it has version {saved.get('version')!r}, and this aioloader reads versions "
                f"1 to {VERSION}. Upgrade aioloader"
            )
        loaded = from_tagged(
            saved["pipeline"], {"call": make, "object": named, "type": calls.as_type}
        )
        if not _is_pipeline(loaded):
            raise ValueError("it holds neither a transform nor a dataset")
        return loaded
    except json.JSONDecodeError as error:
        reason = f"it is not JSON, or is cut short: {error}"
    except RecursionError:
        reason = "it is nested too deeply"
    except ValueError as error:
        reason = str(error)
    raise UnreadablePipelineError(f"can't load the pipeline: {reason}")
