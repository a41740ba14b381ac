"""Lines of JSON that have the fields of their file's first, parsed without a dict for each."""

import operator
from typing import Any, NamedTuple

import msgspec

from aioloader.formats.json_parsing import parse_lines
from aioloader.formats.records.records import Spans
from aioloader.sample import Indices

_MOST_FIELDS = 1000


class Shape(NamedTuple):
    types: dict[str, Any]
    """Of each field. `Any` where the parser would change a value to fit, as it would 2 to 2.0."""
    decoder: "msgspec.json.Decoder[Any]"

    @classmethod
    def of(cls, line: bytes) -> "Shape | None":
        try:
            record = msgspec.json.decode(line, type=dict)
            if not 0 < len(record) <= _MOST_FIELDS:
                return None
            types = {n: type(v) if type(v) in (str, int, bool) else Any for n, v in record.items()}
            names = {f"f{number}": name for number, name in enumerate(record)}
            fields = list(zip(names, types.values(), strict=True))
            row = msgspec.defstruct(
                "Row", fields, rename=names, gc=False, forbid_unknown_fields=True
            )
        except (ValueError, RecursionError):
            return None
        return cls(types, msgspec.json.Decoder(row))

    def fields(self, spans: Spans, rows: Indices) -> dict[str, list[Any]] | None:
        """None unless all the records fit. Their keys may be in any order."""
        if (parsed := parse_lines(spans, rows, self.decoder)) is None:
            return None
        return {
            name: list(map(operator.attrgetter(f"f{number}"), parsed))
            for number, name in enumerate(self.types)
        }
