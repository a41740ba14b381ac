"""The options that a dataset over files states for `al.to_json`.

Each constructor puts those that it takes in `_saved_options`, and `_saved_arguments` gives them
with the source.
"""

from collections.abc import Mapping
from typing import Any


def snapshot(**options: Any) -> dict[str, Any]:
    """The options as they are now: the caller may go on to change its lists and dicts."""
    return {name: _copied(value) for name, value in options.items()}


def _copied(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _copied(part) for key, part in value.items()}
    return list(value) if isinstance(value, list) else value
