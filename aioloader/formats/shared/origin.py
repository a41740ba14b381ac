"""Which version of which file each sample of a `FormatDataset` is from, for the folder cache."""

from collections.abc import Iterable, Sequence

import numpy as np

from aioloader.caching.keys import Identity
from aioloader.caching.origins import Origin
from aioloader.datasets.blocks.rows import grouped
from aioloader.formats.shared.part import Part
from aioloader.sample import Indices


class PartsOrigin(Origin):
    """With `vouched`, the user's key stands for whatever has no version."""

    def __init__(
        self, description: object, parts: list[Part], edges: Indices, vouched: bool
    ) -> None:
        self._description, self._parts, self._edges = description, parts, edges
        self._vouched = vouched

    def description(self) -> object:
        return self._description

    def files(self) -> Iterable[str]:
        return (part.file.location for part in self._parts)

    def identify(self, indices: Sequence[int]) -> list[Identity | None]:
        found: list[Identity | None] = [None] * len(indices)
        for number, places, rows in grouped(np.array(indices, np.int64), self._edges):
            part = self._parts[number]
            others = part.versions_of_other_files(rows)
            if (version := self._version(part, others is not None)) is None:
                continue
            for place, row, other in zip(
                places.tolist(), rows.tolist(), others or [""] * len(rows), strict=True
            ):
                if other is not None or self._vouched:
                    found[place] = Identity(part.file.location, version + (other or ""), row)
        return found

    def _version(self, part: Part, knows_others: bool) -> str | None:
        file = part.file
        known = file.identity is not None and (knows_others or not part.reads_other_files())
        if not (known or self._vouched) or not file.is_as_opened():
            return None
        return f"{file.size} {file.identity} {part.reading_hash}"
