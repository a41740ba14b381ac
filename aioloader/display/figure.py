"""Something to look at, which a notebook draws once and a script can save."""

import os
import sys
import weakref
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Self

from aioloader.display import markup

_drawn_in_this_cell: "weakref.WeakSet[Figure]" = weakref.WeakSet()


def _cell_begins() -> None:
    _drawn_in_this_cell.clear()


class Figure:
    """It holds only what it draws, so a notebook's `Out` keeps no batch alive."""

    def __init__(self, summary: str, html: str, files: Mapping[str, Callable[[], bytes]]) -> None:
        self._summary, self._html, self._files = summary, html, files

    def __repr__(self) -> str:
        return f"<Figure: {self._summary}>"

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a file of the kind that the name's ending says. `.html` always works."""
        files = {".html": lambda: markup.page(self._html).encode(), **self._files}
        ending = Path(path).suffix.lower()
        if ending not in files:
            raise ValueError(
                f"can't save {self._summary} as {os.fspath(path)!r}: end the name with one of "
                + ", ".join(files)
            )
        Path(path).expanduser().write_bytes(files[ending]())

    def _repr_html_(self) -> str:
        return self._html

    def _repr_png_(self) -> bytes | None:
        return self._files[".png"]() if ".png" in self._files else None

    def _ipython_display_(self) -> None:
        """IPython calls this for a cell's last value, which may just have been drawn."""
        if self in _drawn_in_this_cell:
            _drawn_in_this_cell.discard(self)
        else:
            self._publish()

    def _drawn(self) -> Self:
        """Draw it now if this is a notebook, so that it works in a loop as `print` does."""
        ipython = sys.modules.get("IPython")
        if shell := ipython and ipython.get_ipython():
            shell.events.register("pre_execute", _cell_begins)  # it ignores a repeat
            _drawn_in_this_cell.add(self)
            self._publish()
        return self

    def _publish(self) -> None:
        bundle = {"text/plain": repr(self), "text/html": self._html}
        sys.modules["IPython.display"].display(bundle, raw=True)
