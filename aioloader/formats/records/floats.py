"""Which fields are floats, in formats whose records each have types of their own.

Many writers of JSON and MessagePack put 2 for 2.0, and null for NaN. Taken as they stand, such a
field would be int64 in one batch, float64 in the next, and a list in a third.
"""

import functools
import logging
import math
import re
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from aioloader.datasets.blocks.cache import Rows
from aioloader.formats.records.dataset import HEAD_BYTES, RecordDataset
from aioloader.formats.records.records import Records, Spans
from aioloader.formats.shared.dataset import Source
from aioloader.storage.files import File

logger = logging.getLogger("aioloader")

Kinds = dict[str, Any]
"""For each field, one of the three below, or the `Kinds` of an object."""
_UNDECIDED, _FLOAT, _OTHER = "int or null", "float", "other"

MOST_SEARCHED_BY_NAME = 16

_RECORDS_PARSED = 64
LARGEST_EXACT = 2**53


class UntypedRecords(Records):
    """Records that are dicts of any values. A scan finds their `Kinds` without parsing them all.

    The first records give the fields. In the others, a search of the bytes finds those few that
    may hold a float in a field that has had only ints and nulls.
    """

    floats: Kinds | None = None
    """The fields that are given as floats, however they are written."""
    assumed: Kinds | None = None
    """What a stream's first rows showed. Its files share it, so a field is reported once."""
    in_array = typed = False
    _kinds: Kinds | None = None

    def is_object(self, record: bytes) -> bool:
        raise NotImplementedError

    def decode(self, record: bytes) -> dict[Any, Any]:
        """The record as it is written."""
        raise NotImplementedError

    def float_patterns(self, names: set[str], first_byte: int) -> list[bytes]:
        """Patterns of which one is found in any record that has a float under one of the names."""
        raise NotImplementedError

    def reading(self) -> object:
        return super().reading(), self.floats

    def parse(self, record: bytes) -> dict[Any, Any]:
        sample = self.decode(record)
        if self.floats:
            _make_floats(sample, self.floats, self.choice is not None)
        return sample

    @property
    def findings(self) -> Any:
        return self._kinds or {}

    @findings.setter
    def findings(self, found: Any) -> None:
        self._kinds = found

    def survey(self, spans: Spans) -> None:
        kinds = self._kinds = self.findings
        early = (spans.numbers < _RECORDS_PARSED) & (spans.offsets < self.start.offset + HEAD_BYTES)
        for sample in self._decoded(spans, np.flatnonzero(early)):
            _merged(kinds, _kind_of(sample))
        if not early.all():
            self._find_floats(kinds, spans)

    def rows(self, spans: Spans) -> Rows:
        self.report_late_floats(spans)
        return super().rows(spans)

    def floated(self, name: str, values: list[Any]) -> list[Any]:
        """One field's values from `decode`, as `parse` would give them."""
        kind = (self.floats or {})[name]
        return [value if type(value) is float else _floated(value, kind) for value in values]

    def may_be_late(self, name: str) -> bool:
        """Whether a float in this field, or within it, would be reported."""
        return bool(list(_undecided({name: (self.assumed or {}).get(name, _OTHER)})))

    def report_late_floats(self, spans: Spans) -> None:
        # Every value is right as it stands, and the file is valid, so the row doesn't fail.
        if self.assumed and (late := self._find_floats(self.assumed, spans)):
            logger.warning(
                "%s has floats in %s, where the start of the stream had none, so their dtype will "
                "differ from batch to batch. Pass floats=%s.",
                *(self.name, late, late),
            )

    def _find_floats(self, kinds: Kinds, spans: Spans) -> list[str]:
        """Decide the undecided fields that have a float here, and give their names."""
        if not len(spans.starts) or not (names := set(_undecided(kinds))):
            return []
        start, stop = int(spans.starts[0]), int(spans.stops[-1])
        patterns = map(re.compile, self.float_patterns(names, spans.data[start]))
        hits = [hit.start() for one in patterns for hit in one.finditer(spans.data, start, stop)]
        for sample in self._decoded(spans, np.unique(spans.starts.searchsorted(hits, "right") - 1)):
            _decide(kinds, sample)
        return sorted(names.difference(_undecided(kinds)))

    def _decoded(self, spans: Spans, rows: Any) -> Iterator[dict[Any, Any]]:
        """With only the fields that a sample keeps. Features are float32 anyway."""
        kept = None
        if choice := self.choice:
            kept = [choice.stored[n] for n in (*choice.kept, choice.label) if n in choice.stored]
        for record in spans.records(rows):
            try:
                sample = self.decode(record)
            except (ValueError, RecursionError):  # reading the sample reports it
                continue
            yield sample if kept is None else {name: sample.get(name) for name in kept}


class UntypedDataset(RecordDataset):
    """Files of `UntypedRecords`, in which a field that holds a float anywhere gives floats."""

    def __init__(self, source: Source, floats: Sequence[str], **options: Any) -> None:
        super().__init__(source, **options)
        if not isinstance(floats, list | tuple) or not all(type(name) is str for name in floats):
            raise TypeError(f"floats must be a list of fields' names, not {floats!r}")
        self._floats = tuple(floats)

    def _settle(self, parts: Sequence[Any]) -> None:
        super()._settle(parts)
        _share_floats(parts, self._floats)

    def _open_for_stream(self, files: Iterator[File], first: Any) -> Any:
        """The floats are those of the first rows, the same on every rank and after a resume."""
        part: Any = super()._open_for_stream(files, first)
        if first is None:
            part.survey_start(part.records.start.offset + HEAD_BYTES)
            part.records.assumed = _share_floats([part], self._floats)
        else:
            part.records.floats, part.records.assumed = first.records.floats, first.records.assumed
        return part


def _share_floats(parts: Sequence[Any], declared: Sequence[str]) -> Kinds:
    kinds: Kinds = functools.reduce(_merged, (part.records.findings for part in parts), {})
    _declare(kinds, declared)
    floats = _only_floats(dict.fromkeys(declared, _FLOAT) | kinds)
    for part in parts:
        part.records.floats = floats
    return kinds


def _declare(kinds: Kinds, names: Sequence[str]) -> None:
    """The fields of these names are floats, at any depth."""
    for name, kind in kinds.items():
        if type(kind) is dict:
            _declare(kind, names)
        elif name in names:
            kinds[name] = _FLOAT


def _kind_of(value: Any) -> Any:
    if type(value) is dict:
        return {name: _kind_of(part) for name, part in value.items() if type(name) is str}
    if value is None or type(value) is int:
        return _UNDECIDED
    return _FLOAT if type(value) is float else _OTHER


def _merged(kind: Any, other: Any) -> Any:
    """The kind of a field that holds both. It may change `kind`."""
    if type(kind) is type(other) is dict:
        for name, part in other.items():
            kind[name] = _merged(kind.get(name, _UNDECIDED), part)
        return kind
    if kind == _UNDECIDED:
        return _merged({}, other) if type(other) is dict else other
    return kind if other in (_UNDECIDED, kind) else _OTHER


def _undecided(kinds: Kinds) -> Iterator[str]:
    for name, kind in kinds.items():
        if type(kind) is dict:
            yield from _undecided(kind)
        elif kind == _UNDECIDED:
            yield name


def _decide(kinds: Kinds, sample: dict[str, Any]) -> None:
    for name in kinds.keys() & sample.keys():
        kind, value = kinds[name], sample[name]
        if type(value) is float and kind == _UNDECIDED:
            kinds[name] = _FLOAT
        elif type(value) is type(kind) is dict:
            _decide(kind, value)


def _only_floats(kinds: Kinds) -> Kinds:
    """The float fields, and the objects that have some."""
    inner = {n: _only_floats(kind) if type(kind) is dict else kind for n, kind in kinds.items()}
    return {n: kind for n, kind in inner.items() if kind == _FLOAT or (kind and type(kind) is dict)}


def _make_floats(sample: dict[str, Any], floats: Kinds, absent_too: bool = False) -> None:
    """In place, their ints become floats and their nulls NaN. So may those that are absent."""
    for name in floats if absent_too or len(floats) <= len(sample) else floats.keys() & sample:
        value = sample.get(name)
        if type(value) is not float and (name in sample or (absent_too and floats[name] == _FLOAT)):
            sample[name] = _floated(value, floats[name])


def _floated(value: Any, kind: Any) -> Any:
    if kind != _FLOAT:
        if type(value) is dict:
            _make_floats(value, kind)
    elif value is None:
        return math.nan
    elif type(value) is int and abs(value) <= LARGEST_EXACT:
        return float(value)
    return value
