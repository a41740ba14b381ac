"""What a dataset can say of itself at no cost, and without running any code of a user's."""

import inspect
from typing import Any

from aioloader.datasets.lifecycle.guards import is_ours
from aioloader.display.outline import Outline


def outline_of(dataset: Any) -> Outline:
    try:
        outline, kind = dataset._known_outline(), type(dataset)
        if not is_ours(kind.__len__):
            outline = outline._replace(length=None)
        fields = stored_names(dataset, "fields")
        if fields is not None or not (is_ours(kind.get) and is_ours(kind.read)):
            outline = outline._replace(fields=fields)
        shown: Outline = outline._replace(
            classes=stored_names(dataset, "classes") or outline.classes
        )
        return shown
    except Exception:  # half built, as in a debugger. Using the dataset will say what is wrong
        return Outline(type(dataset).__name__)


def stored_names(holder: Any, attribute: str) -> list[Any] | None:
    """A list that is an attribute. Not if a property gives it, which may do anything."""
    names: Any = inspect.getattr_static(holder, attribute, None)
    return list(names) if type(names) in (list, tuple) else None
