"""Datasets joined end to end."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from aioloader.datasets.adapter import as_dataset
from aioloader.datasets.base import Dataset, Derived, Route
from aioloader.sample import Indices
from aioloader.sampling.blocks import Layout


class Concatenation(Derived):
    def __init__(self, parents: list[Dataset]) -> None:
        self._parents = parents
        routes = [parent._routes_to_sources() for parent in parents]
        self._own_routes = [route for of_parent in routes for route in of_parent]
        self._first_routes = np.cumsum([0, *map(len, routes)])
        self._edges: Indices | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return Concatenation, (self._parents,)

    def __len__(self) -> int:
        self._edges = np.cumsum([0, *map(len, self._parents)])
        return int(self._edges[-1])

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


def concat(datasets: Iterable[Any]) -> Dataset:
    """A view of several datasets, one after another. Each keeps its transforms and its loop."""
    if isinstance(datasets, Dataset):
        raise TypeError("concat takes a list of datasets")
    parents = [as_dataset(dataset) for dataset in datasets]
    if not parents:
        raise ValueError("concat needs at least one dataset")
    return Concatenation(parents)
