"""Datasets that remember the arguments that made them, so that they can be saved."""

import copy
import inspect
from typing import Any, Self


class Remembering:
    def __new__(cls, *given: Any, **named: Any) -> Self:
        dataset = super().__new__(cls)
        if (given or named) and cls.__module__.startswith("aioloader."):
            source, *others = list(inspect.signature(cls.__init__).parameters)[1:]
            options = dict(zip(others, given[1:], strict=False)) | named
            vars(dataset)["_options_given"] = {
                name: copy.copy(value) if isinstance(value, list | dict) else value
                for name, value in options.items()
                if name not in (source, "labels")  # these may be long, and are kept anyway
            }
        return dataset

    def _as_made(self) -> tuple[Any, dict[str, Any]]:
        """The source, with absolute paths, and the options."""
        raise NotImplementedError

    def _given(self) -> dict[str, Any]:
        return dict(vars(self).get("_options_given", {}))
