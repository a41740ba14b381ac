"""Which version of which file each sample of a `FormatDataset` is from, for the folder cache."""

from collections.abc import Iterable, Sequence

from aioloader.caching.keys import Identity
from aioloader.caching.origins import Origin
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
        numbers = self._edges.searchsorted(indices, "right") - 1
        versions = {number: self._version(self._parts[number]) for number in set(numbers.tolist())}
        rows = (indices - self._edges[numbers]).tolist()
        return [
            None if (v := versions[n]) is None else Identity(self._parts[n].file.location, v, row)
            for n, row in zip(numbers.tolist(), rows, strict=True)
        ]

    def _version(self, part: Part) -> str | None:
        file = part.file
        known = file.identity is not None and not part.reads_other_files()
        if not (known or self._vouched) or not file.is_as_opened():
            return None
        return f"{file.size} {file.identity} {part.reading_hash}"
