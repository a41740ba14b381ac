"""What is known of a dataset or a stream without reading it, as text and as HTML."""

import itertools
import re
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from aioloader.display import markup
from aioloader.storage import locations
from aioloader.transforms.base import Function, Transform

_MOST_NAMES = 20
_MOST_PARTS = 8
_MOST_VALUES = 8
_URL = re.compile(r"[a-z][a-z0-9+.-]+://\S+", re.IGNORECASE)


class Outline(NamedTuple):
    """None stands for what only opening or reading would tell."""

    kind: str
    source: str = ""
    """As it would be written in a call, and without secrets."""
    length: int | None = None
    fields: Collection[Any] | None = None
    classes: Collection[Any] | None = None
    steps: tuple[str, ...] = ()
    parts: Sequence["Outline"] = ()

    def then(self, *steps: str) -> "Outline":
        return self._replace(steps=(*self.steps, *steps))

    def transformed(self, steps: Sequence[Transform]) -> "Outline":
        """A transform may add or drop fields."""
        calls = (f"transform({value_text(step)})" for step in steps)
        return self.then(*calls)._replace(fields=None) if steps else self

    def text(self) -> str:
        given = ", ".join(filter(None, [*self._parts_text(), self.source]))
        return ".".join([f"{self.kind}({given})", *self.steps])

    def html(self, noun: str) -> str:
        if self.length is not None:
            noun += f" of {self.length:,} sample{'s' * (self.length != 1)}"
        rows = {
            "parts": self._parts_text(),
            "options" if self.parts else "source": [self.source] if self.source else [],
            "fields": _listed(self.fields, counted=False),
            "classes": _listed(self.classes, counted=True),
            "steps": self.steps,
        }
        cells = [
            (name, "<br>".join(map(markup.escaped, lines))) for name, lines in rows.items() if lines
        ]
        title = f'<b>{markup.escaped(self.kind)}</b> <span style="opacity:.75">{noun}</span>'
        return markup.block(f"<div>{title}</div>{markup.table(cells) if cells else ''}")

    def _parts_text(self) -> list[str]:
        more = len(self.parts) - _MOST_PARTS
        return [part.text() for part in self.parts[:_MOST_PARTS]] + [f"{more:,} more"] * (more > 0)


def _listed(names: Collection[Any] | None, counted: bool) -> list[str]:
    if names is None or not len(names):
        return []
    first = (
        markup.shortened(name, 60) if isinstance(name, str) else value_text(name)
        for name in itertools.islice(names, _MOST_NAMES)
    )
    more = f" and {len(names) - _MOST_NAMES:,} more" * (len(names) > _MOST_NAMES)
    return [f"{len(names):,}: " * counted + ", ".join(first) + more]


def location_text(entries: Sequence[str]) -> str:
    return repr(locations.shown(entries[0])) + f" and {len(entries) - 1:,} more" * (
        len(entries) > 1
    )


def value_text(value: Any) -> str:
    """Never through a user's own `repr`, which may be slow, fail or hold a password."""
    kind = type(value)
    if value is None or kind in (bool, int):
        return repr(value)
    if kind is float:
        return repr(float(f"{value:.4g}"))
    if kind is str:
        return repr(markup.shortened(_URL.sub(lambda url: locations.shown(url[0]), value), 80))
    if kind in (list, tuple):
        entries = [*map(value_text, value[:_MOST_VALUES]), *["..."] * (len(value) > _MOST_VALUES)]
        return ("[{}]" if kind is list else "({})").format(", ".join(entries))
    if kind is dict:
        pairs = itertools.islice(value.items(), _MOST_VALUES)
        entries = [f"{value_text(key)}: {value_text(entry)}" for key, entry in pairs]
        return "{" + ", ".join(entries + ["..."] * (len(value) > _MOST_VALUES)) + "}"
    if isinstance(value, Transform):
        return _step_text(value)
    if kind.__module__ == "numpy" and hasattr(value, "shape"):
        small = value.size <= _MOST_VALUES
        return value_text(value.tolist()) if small else f"array of shape {value.shape}"
    named = kind.__name__ in ("function", "method", "builtin_function_or_method", "type")
    return str(value.__name__ if named else kind.__name__)


def _step_text(step: Transform) -> str:
    bound = "" if step._field is None else f".on({value_text(step._field)})"
    if isinstance(step, Function):
        return value_text(step.function) + bound
    options = (f"{name}={value_text(value)}" for name, value in step._options().items())
    return f"{step._name}({', '.join(options)}){bound}"
