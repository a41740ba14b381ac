"""JSON records as samples, and as columns where they are alike."""

import contextlib
import functools
import itertools
from collections.abc import Iterable
from typing import Any

import numpy as np

from aioloader.datasets.blocks.rows import require_only_text
from aioloader.formats.json_arrow import read_arrow_lines
from aioloader.formats.json_parsing import check_depth, may_be_too_deep, parse_many
from aioloader.formats.records.floats import UntypedRecords
from aioloader.formats.records.records import Parsed, Spans, as_sample
from aioloader.formats.shared.columns import DTYPES, Objects, Values
from aioloader.runtime.buffers import Allocate
from aioloader.sample import Array, Indices

_chained = itertools.chain.from_iterable


class JsonRows(Parsed):
    """Any slice of its `columns` collates as those samples would."""

    records: UntypedRecords

    def __init__(self, records: UntypedRecords, spans: Spans, flat: dict[str, type]) -> None:
        super().__init__(records, spans)
        self._flat = flat
        self._searched = False
        self._may_be_too_deep = functools.cache(
            functools.partial(may_be_too_deep, spans, records.limits)
        )

    def samples(self, rows: Indices) -> list[Any]:
        self._report_late_floats()
        return super().samples(rows)

    def columns(self, rows: Indices, allocate: Allocate) -> dict[str, Array | list[Any]]:
        records, choice = self.records, self.records.choice
        floats = {*(records.floats or ()), *(choice.only_features if choice else ())}
        stored = read_arrow_lines(self.spans, rows, self._flat, floats)
        if stored is None or not all(name in stored for name in (choice.needed if choice else ())):
            stored = self._parsed(rows)
        if choice is None:
            return stored
        columns = {n: Objects(v) if isinstance(v, list) else Values(v) for n, v in stored.items()}
        return choice.table(columns, len(rows), str).columns(np.arange(len(rows)), allocate)

    def _parsed(self, rows: Indices) -> dict[str, Array | list[Any]]:
        records, choice = self.records, self.records.choice
        for record in self.spans.records(rows[self._may_be_too_deep()[rows]]):
            check_depth(record, records.limits)
        samples = parse_many(self.spans, rows)
        if set(map(type, samples)) != {dict}:
            samples = list(map(as_sample, samples))
        stored = _all_fields(samples) if choice is None else _some_fields(samples, choice.needed)
        types = {name: set(map(type, values)) for name, values in stored.items()}
        for name, found in types.items():
            if not found.isdisjoint((float, dict)) and records.may_be_late(name):
                self._report_late_floats()
            if found != {float} and name in (records.floats or ()):
                stored[name] = records.floated(name, stored[name])
                types[name] = set(map(type, stored[name]))
        return {name: _column(values, types[name]) for name, values in stored.items()}

    def _report_late_floats(self) -> None:
        """It searches all the bytes, which `columns` can often tell is needless."""
        if not self._searched:
            self._searched = True
            self.records.report_late_floats(self.spans)


def _all_fields(samples: list[dict[str, Any]]) -> dict[str, list[Any]]:
    names = list(samples[0])
    # No dict has a key twice, so the keys can repeat like this only if each has them all.
    if not names or list(_chained(samples)) != names * len(samples):
        raise LookupError("the records differ in their keys, or in the order of those")
    values = list(_chained(map(dict.values, samples)))
    return {name: values[place :: len(names)] for place, name in enumerate(names)}


def _some_fields(samples: list[dict[str, Any]], names: Iterable[str]) -> dict[str, list[Any]]:
    return {name: [sample.get(name) for sample in samples] for name in names}


def _column(values: list[Any], types: set[type]) -> Array | list[Any]:
    """Mixed numbers stay a list, since their dtype depends on which of them share a batch."""
    if len(types) == 1 and (dtype := DTYPES.get(*types)):
        with contextlib.suppress(OverflowError):
            return np.fromiter(values, dtype, len(values))
    require_only_text(types)
    return values
