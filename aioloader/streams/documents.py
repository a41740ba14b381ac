"""Documents of tokens with their per-token fields, and the rows that are made of them."""

from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any, TypeAlias

import numpy as np

from aioloader import arguments
from aioloader.sample import Array
from aioloader.stages.item import Item, Tally
from aioloader.transforms.tokens import as_tokens

Document: TypeAlias = dict[str, Array]
"""`input_ids` and the other fields, all of one length."""

_USUAL_FILLERS = {"labels": -100, "loss_mask": 0}
_MADE_FIELDS = ("position_ids", "segment_ids")


def tokens_of(item: Item) -> Array | None:
    """A sample's tokens. If it has none to read, it fails."""
    if item.error is not None:
        return None
    try:
        return _as_tokens(item.value)
    except (TypeError, ValueError) as error:
        item.fail(error, "transform")
        return None


def _as_tokens(sample: Any) -> Array:
    if isinstance(sample, Mapping):
        if "input_ids" not in sample:
            raise ValueError(f'tokens go in "input_ids", and the fields are {list(sample)}')
        sample = sample["input_ids"]
    return as_tokens(sample)


def checked_fillers(pad: Any) -> dict[str, Any]:
    if not isinstance(pad, Mapping | None):
        raise TypeError(f'pad must be a dict such as {{"labels": -100}}, not {pad!r}')
    for name, filler in (pad or {}).items():
        if name in _MADE_FIELDS:
            raise ValueError(f'pack makes "{name}" itself: leave it out of pad')
        if name == "input_ids":
            arguments.integer('the filler of "input_ids"', filler)
        elif not isinstance(filler, Real | None):
            raise TypeError(f'the filler of "{name}" must be a number or None, not {filler!r}')
    return dict(pad or {})


def cut(document: Document, start: int, stop: int) -> Document:
    return {name: values[start:stop] for name, values in document.items()}


def length_of(document: Document) -> int:
    return len(document["input_ids"])


class Packer:
    """Makes documents of samples, and rows of those. All must have the fields of the first."""

    def __init__(self, length: int, eos: int | None, pad: Mapping[str, Any]) -> None:
        self.length, self._eos, self._named = length, eos, pad.keys()
        fillers = {"input_ids": eos or 0, **_USUAL_FILLERS, **pad}
        self._fillers = {name: value for name, value in fillers.items() if value is not None}
        self._end, self._counting = np.array([eos or 0], np.int64), np.arange(length)
        self._others = [name for name in self._fillers if name != "input_ids"]
        self._fields: list[str] | None = None

    def document(self, item: Item) -> Document | None:
        """With its `eos`. If the sample isn't one, it fails."""
        if (tokens := tokens_of(item)) is None:
            return None
        sample = item.value if isinstance(item.value, Mapping) else {}
        fields = [name for name in self._others if name in sample]
        try:
            self._check_fields(fields, item)
            found = {name: _per_token(name, sample[name], len(tokens)) for name in fields}
        except (TypeError, ValueError) as error:
            item.fail(error, "transform")
            return None
        if self._eos is not None:
            tokens = np.concatenate([tokens, self._end])
            for name, values in found.items():
                parts = [values, self._beside_eos(name, values)]
                found[name] = self._joined(name, parts, len(tokens))
        return {"input_ids": tokens, **found}

    def _check_fields(self, fields: list[str], item: Item) -> None:
        if self._fields is None:
            self._fields = [name for name in self._others if name in fields or name in self._named]
        if fields != self._fields:
            item.fatal = True  # which documents came first would decide which are left out
            raise ValueError(
                f"its per-token fields are {fields}, where pack expects {self._fields}. Give all "
                "documents the same, or leave one out with pad={name: None}"
            )

    def _beside_eos(self, name: str, values: Array) -> Array:
        """A document's end is learnt if its last token is."""
        if name == "labels" and values.ndim == 1 and len(values):
            learnt = values[-1] != self._fillers[name]
            return self._end.astype(values.dtype) if learnt else values[-1:]
        return values[-1:] if name == "loss_mask" else values[:0]

    def _joined(self, name: str, parts: Sequence[Array], length: int) -> Array:
        """Padded to `length`. An empty part has no say in the dtype."""
        filler, parts = self._fillers[name], [part for part in parts if len(part)]
        joined = np.concatenate(parts) if parts else np.array([], bool)
        if len(joined) == length and joined.dtype == np.int64 and type(filler) is int:
            return joined
        keeps_bools = joined.dtype == bool and filler in (0, 1) and type(filler) is not float
        dtype = joined.dtype if keeps_bools else np.result_type(joined, filler)
        padded = np.full((length, *joined.shape[1:]), filler, dtype)
        padded[: len(joined)] = joined
        return padded

    def row(self, pieces: Sequence[Document], named: Item, tallies: Sequence[Tally]) -> Item:
        """An error will call it by the name of `named`."""
        positions, segments = np.zeros(self.length, np.int64), np.zeros(self.length, np.int64)
        start = 0
        for number, size in enumerate(map(length_of, pieces), 1):
            positions[start : start + size] = self._counting[:size]
            segments[start : start + size] = number
            start += size
        item = Item(named.index, named.source_index, key_of=named.key_of, tallies=tuple(tallies))
        item.tried = len(pieces)
        try:
            row = {n: self._joined(n, [one[n] for one in pieces], self.length) for n in pieces[0]}
        except ValueError as error:
            item.fail(ValueError(f"its row's documents differ in shape: {error}"), "transform")
            return item
        made = dict(zip(_MADE_FIELDS, (positions, segments), strict=True))
        item.value = {"input_ids": row.pop("input_ids"), **made, **row}
        item.measure()
        return item


def _per_token(name: str, given: Any, count: int) -> Array:
    values = np.asarray(given)
    if values.dtype.kind not in "biuf" or values.shape[:1] != (count,):
        has = f"{len(values)} values" if values.ndim else "one value"
        has = has if values.dtype.kind in "biuf" else "values that are no numbers"
        raise ValueError(
            f'"{name}" has {has}, and "input_ids" has {count} tokens. If it isn\'t one for each '
            f'token, leave it out with pad={{"{name}": None}}'
        )
    return values.astype(np.int64, copy=False) if values.dtype.kind in "iu" else values
