"""Datasets joined end to end."""

from collections.abc import Iterable
from typing import Any, overload

import numpy as np

from aioloader import arguments
from aioloader.datasets.adapter import as_dataset
from aioloader.datasets.base import Dataset, Derived
from aioloader.datasets.outlines import outline_of
from aioloader.datasets.routes import Route
from aioloader.display.outline import Outline
from aioloader.errors import AioloaderError
from aioloader.hints import U
from aioloader.sample import Indices
from aioloader.sampling.blocks import Layout


class ClassesDifferError(AioloaderError, ValueError):
    """Either the data or the way it was opened may be at fault."""


class Concatenation(Derived):
    def __init__(self, parents: list[Dataset], check_classes: bool = True) -> None:
        self._parents, self._check_classes = parents, check_classes
        routes = [parent._routes_to_sources() for parent in parents]
        self._own_routes = [route for of_parent in routes for route in of_parent]
        self._first_routes = np.cumsum([0, *map(len, routes)])
        self._edges: Indices | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return Concatenation, (self._parents, self._check_classes)

    def __len__(self) -> int:
        edges = np.cumsum([0, *map(len, self._parents)])
        if self._edges is None and self._check_classes:
            shared_classes(self._parents)
            _require_same_numbers(self._distinct_sources())
        self._edges = edges
        return int(edges[-1])

    @property
    def classes(self) -> Any:
        """The class names that the datasets share."""
        names = shared_classes(self._parents) if self._check_classes else {}
        if not names or not all(map(_classes_of, self._parents)):
            raise AttributeError("classes")
        by_label = any(isinstance(getattr(p, "classes", None), dict) for p in self._parents)
        return names if by_label else list(names.values())

    def _known_outline(self) -> Outline:
        parts = list(map(outline_of, self._parents))
        lengths = [part.length for part in parts if part.length is not None]
        length = sum(lengths) if len(lengths) == len(parts) else None
        return Outline("concat", "", length, parts=parts)

    def _routes_to_sources(self) -> list[Route]:
        return self._own_routes

    def _storage_layout(self, length: int) -> Layout:
        assert self._edges is not None
        parts = zip(self._parents, np.diff(self._edges).tolist(), strict=True)
        return Layout.joined([parent._storage_layout(size) for parent, size in parts])

    def _locate_in_sources(self, indices: Indices) -> tuple[Indices | None, Indices]:
        edges = self._edges
        assert edges is not None, "indices are checked against len() before they are located"
        parents = np.searchsorted(edges, indices, side="right") - 1
        routes, located = self._first_routes[parents], indices - edges[parents]
        for parent in set(parents.tolist()):
            theirs = parents == parent
            inner_routes, located[theirs] = self._parents[parent]._locate_in_sources(
                located[theirs]
            )
            if inner_routes is not None:
                routes[theirs] += inner_routes
        return routes, located


def _classes_of(dataset: Dataset) -> dict[int, str]:
    names: Any = getattr(dataset, "classes", None)
    names = dict(enumerate(names)) if isinstance(names, list | tuple) else names
    named = isinstance(names, dict) and all(
        isinstance(label, int) and isinstance(name, str) for label, name in names.items()
    )
    return names if named else {}


def shared_classes(parents: Iterable[Dataset]) -> dict[int, str]:
    """The name of each label, on which all that have the label must agree."""
    shared: dict[int, str] = {}
    for names in sorted(map(_classes_of, parents), key=len, reverse=True):
        for label, theirs in names.items():
            if (ours := shared.setdefault(label, theirs)) != theirs:
                raise ClassesDifferError(
                    f'label {label} means "{ours}" in one of the datasets and "{theirs}" in '
                    "another. Give each folder the same classes=, or pass check_classes=False "
                    "if you map the labels yourself"
                )
    return shared


def _require_same_numbers(sources: Iterable[Dataset]) -> None:
    meanings: dict[tuple[Any, int], Any] = {}
    for source in sources:
        for name, values in source._numbered_columns().items():
            for number, value in enumerate(values):
                if (other := meanings.setdefault((name, number), value)) != value:
                    raise ClassesDifferError(
                        f'in "{name}", {number} means {other!r} in one of the datasets and '
                        f"{value!r} in another. Give each the same classes= and categories="
                    )


@overload
def concat(datasets: Iterable[Dataset[U]], *, check_classes: bool = True) -> Dataset[U]: ...
@overload
def concat(datasets: Iterable[Any], *, check_classes: bool = True) -> Dataset: ...
def concat(datasets: Iterable[Any], *, check_classes: bool = True) -> Dataset:
    """A view of several datasets, one after another. Each keeps its transforms and its loop.

    A label that their `classes` give two names is an error, unless `check_classes` is False.
    """
    if isinstance(datasets, Dataset):
        raise TypeError("concat takes a list of datasets")
    parents = [as_dataset(dataset) for dataset in datasets]
    if not parents:
        raise ValueError("concat needs at least one dataset")
    return Concatenation(parents, arguments.flag("check_classes", check_classes))
