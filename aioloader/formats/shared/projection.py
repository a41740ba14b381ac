"""`columns=`, `features=` and `label=`: from what is stored to what a sample holds."""

import contextlib
import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from aioloader.errors import ColumnError, FormatError
from aioloader.formats.shared.columns import Column, Objects, Table, Values
from aioloader.sample import Array

_MOST_LISTED = 40
_NOT_A_NUMBER = (ValueError, TypeError, ArithmeticError)


def names(option: str, given: Any) -> tuple[Any, ...] | None:
    """One name stands for a list of one."""
    if given is None:
        return None
    listed = (given,) if isinstance(given, str) or not isinstance(given, Iterable) else (*given,)
    if isinstance(given, set | frozenset | bytes) or not all(
        isinstance(n, str | int) for n in listed
    ):
        raise TypeError(f"{option} must be a list of names, not {given!r}")
    if len(set(listed)) != len(listed):
        raise ValueError(f"{option} holds a name twice: {list(listed)}")
    return listed


def listed(available: Collection[Any]) -> str:
    more = f" and {len(available) - _MOST_LISTED} more" * (len(available) > _MOST_LISTED)
    return f"{list(available)[:_MOST_LISTED]}{more}"


def folded(name: Any) -> str:
    return re.sub(r"[\s_]+", " ", str(name)).strip().casefold()


def match(wanted: Iterable[Any], available: Collection[Any], file: str) -> dict[Any, Any]:
    """The stored name for each. If none is the same, letter case and spacing may differ."""
    exact, found = set(available), {}
    alike: dict[str, list[Any]] = {}
    for name in wanted:
        if name not in exact and not alike:
            for stored in available:
                alike.setdefault(folded(stored), []).append(stored)
        candidates = [name] if name in exact else alike.get(folded(name), [])
        if len(candidates) != 1:
            raise ColumnError(f'{file} has no column "{name}". It has {listed(available)}')
        found[name] = candidates[0]
    return found


class Projection(NamedTuple):
    """What the user asked for."""

    columns: tuple[Any, ...] | None = None
    features: tuple[Any, ...] | None = None
    label: Any = None

    @classmethod
    def parse(cls, columns: Any, features: Any, label: Any) -> "Projection":
        if not isinstance(label, str | int | None):
            raise TypeError(f"label must be the name of one column, not {label!r}")
        parsed = cls(names("columns", columns), names("features", features), label)
        if () in parsed[:2]:
            raise ValueError("columns and features must each name at least one column")
        made = {"features": features is not None, "label": label not in (None, "label")}
        if features is not None and (taken := [n for n in parsed.columns or () if made.get(n)]):
            raise ValueError(f'columns names "{taken[0]}", which {taken[0]}= would overwrite')
        return parsed

    @property
    def named(self) -> list[Any]:
        label = () if self.label is None else (self.label,)
        return list(dict.fromkeys([*(self.columns or ()), *(self.features or ()), *label]))

    def bind(
        self, available: Collection[Any], file: str, first: "Choice | None" = None
    ) -> "Choice":
        """`first` is the choice in the dataset's first file, whose fields all others must have."""
        takes_all = self.columns is None and self.features is None
        if first is not None:
            if takes_all and len(available) > len(first.stored):
                raise ColumnError(
                    f"{file} has the columns {listed(available)}, and the first file has only "
                    f"{listed(first.stored)}. Pass columns= to choose those that all files have"
                )
            return first._replace(stored=match(first.stored, available, file))
        stored = match(self.named, available, file)
        if takes_all:
            taken = set(stored.values())
            others = {name: name for name in available if name not in taken}
            stored = {**others, **stored}
        kept, features = self.columns or (), self.features
        if takes_all and self.label is not None:
            kept, features = (), tuple(name for name in stored if name != self.label) or None
        elif takes_all:
            kept = tuple(stored)
        if not stored:
            raise FormatError(f"{file} has no columns")
        return Choice(stored, kept, features, self.label)


class Choice(NamedTuple):
    """A projection in one file. Names are the user's own spelling, or the first file's."""

    stored: Mapping[Any, Any]
    """Each name that is needed, as this file spells it."""
    kept: Sequence[Any]
    features: Sequence[Any] | None
    label: Any

    @property
    def fields(self) -> list[Any]:
        made = ["features"] * (self.features is not None) + ["label"] * (self.label is not None)
        return list(dict.fromkeys([*made, *self.kept]))

    @property
    def needed(self) -> list[Any]:
        return list(dict.fromkeys(self.stored.values()))

    @property
    def only_features(self) -> set[Any]:
        """The stored names of those that end up as float32 and as nothing else."""
        names = set(self.features or ()) - {*self.kept, self.label}
        return {self.stored[name] for name in names}

    def stored_name(self, field: Any) -> Any:
        """Of the one column that a sample's field is. None for the features."""
        if field == "features" and self.features is not None:
            return None
        return self.stored[self.label if field == "label" and self.label is not None else field]

    def narrowed(self, fields: Collection[Any]) -> Projection:
        """What gives only these of its `fields`."""
        features = tuple(self.features) if self.features and "features" in fields else None
        kept = tuple(name for name in self.kept if name in fields)
        return Projection(kept, features, self.label if "label" in fields else None)

    def sample(self, record: Mapping[Any, Any]) -> dict[Any, Any]:
        """What a record lacks is None."""
        found = {name: record.get(stored) for name, stored in self.stored.items()}
        sample: dict[Any, Any] = {}
        if self.features is not None:
            sample["features"] = _vector({name: found[name] for name in self.features})
        if self.label is not None:
            sample["label"] = found[self.label]
        return sample | {name: found[name] for name in self.kept}

    def table(
        self,
        columns: Mapping[Any, Column],
        count: int,
        where: Callable[[int], str],
        errors: Mapping[int, Exception] | None = None,
    ) -> Table:
        """`columns` are by their stored names, and `where` names a row."""
        found = {name: columns[stored] for name, stored in self.stored.items()}
        made: dict[Any, Column] = {}
        failed: dict[int, Exception] = {}
        if self.features is not None:
            features = {name: found[name] for name in self.features}
            made["features"] = _matrix(features, count) or _vectors(features, count, where, failed)
        if self.label is not None:
            made["label"] = found[self.label]
        return Table(made | {name: found[name] for name in self.kept}, {**failed, **(errors or {})})


def _floats(values: Any) -> Array:
    """None becomes NaN."""
    if isinstance(values, np.datetime64 | np.timedelta64) or (
        isinstance(values, np.ndarray) and values.dtype.kind not in "biufO"
    ):
        raise TypeError
    with np.errstate(over="raise"):
        return np.asarray(values, np.float32)


def _vector(values: Mapping[Any, Any]) -> Array:
    parts = []
    for name, value in values.items():
        try:
            parts.append(_floats(value).ravel())
        except _NOT_A_NUMBER:
            raise ValueError(
                f'the feature "{name}" holds {value!r:.60}, which is no float32 number. '
                "Choose others with features="
            ) from None
    return np.concatenate(parts)


def _matrix(columns: Mapping[Any, Column], count: int) -> Values | None:
    with contextlib.suppress(*_NOT_A_NUMBER, FormatError):
        parts = []
        for column in columns.values():
            if isinstance(column, Values):
                part = _floats(column.values)
                if column.missing is not None:
                    part = np.where(column.missing, np.float32("nan"), part.T).T
            else:
                part = _floats(column.take(slice(0, count), np.empty))
            parts.append(part.reshape(count, -1))
        return Values(np.concatenate(parts, axis=1))
    return None


def _vectors(
    columns: Mapping[Any, Column],
    count: int,
    where: Callable[[int], str],
    failed: dict[int, Exception],
) -> Objects:
    """Row by row, to find those that fail."""
    taken = {name: column.take(slice(0, count), np.empty) for name, column in columns.items()}
    vectors: list[Array | None] = [None] * count
    for row in range(count):
        try:
            vectors[row] = _vector({name: values[row] for name, values in taken.items()})
        except ValueError as error:
            failed[row] = FormatError(f"{where(row)}: {error}")
    return Objects(vectors)
