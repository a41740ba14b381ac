"""Folders whose files can't simply be joined."""

import re
from collections.abc import Iterable, Sequence

from aioloader.formats.layout.wanted import LayoutError
from aioloader.storage import contents

_STALE = (
    "table, whose files also hold deleted and replaced rows. Export it to Parquet, or give the "
    "list of its live files"
)
# Each finds the store's root, with its closing slash, in the path of one of the store's own files.
_STORES = {
    f"a Delta Lake {_STALE}": re.compile(r"(.*/|)_delta_log/.*"),
    f"an Iceberg {_STALE}": re.compile(r"(.*/|)metadata/(v?\d[^/]*)\.metadata\.json(\.gz)?"),
    # A listing leaves out .hoodie/, but base files are named FILEID_WRITETOKEN_INSTANT.
    f"a Hudi {_STALE}": re.compile(
        r"(.*?/|)(?:\.hoodie/.*|[^/]+_\d+-\d+-\d+_\d{14}(?:\d{3})?\.parquet)"
    ),
    'a Zarr store. Load it with format="zarr"': (
        re.compile(r"(.*/|)(?:zarr\.json|\.zarray|\.zgroup)")
    ),
}
_HINT = re.compile(r"_delta_log/|\.metadata\.json|\.hoodie|\d{14}\.parquet|zarr|\.zgroup")

HIDDEN_MARKS = (".hoodie/", ".zarray", ".zgroup")
"""Marks of a store that no listing shows."""


def stores_in(paths: Iterable[str]) -> dict[str, str]:
    """What each store is, by its root."""
    return {
        found[1]: what
        for path in filter(_HINT.search, paths)
        for what, pattern in _STORES.items()
        if (found := pattern.fullmatch(path))
    }


def refuse_stores(folder: str, stores: dict[str, str], paths: Iterable[str]) -> None:
    """It raises if one of `paths` lies in a store. A root may start with `../`."""
    if not stores:
        return
    roots = tuple(sorted(stores, key=len))
    inside = next((path for path in paths if path.startswith(roots)), None)
    for root in roots:
        if root.startswith("../"):
            raise LayoutError(f"{folder} is part of {stores[root]}")
        if not root or (inside and inside.startswith(root)):
            raise LayoutError(f"{folder.rstrip('/')}/{root} is {stores[root]}")


def refuse_twins(folder: str, paths: Sequence[str]) -> None:
    seen: dict[str, str] = {}
    for path in paths:
        if (twin := seen.setdefault(contents.SUFFIX.sub("", path), path)) != path:
            raise LayoutError(
                f"{folder} holds both {twin} and {path}, which would give the same rows twice. "
                "Remove one, or choose by a pattern or a list"
            )
