"""A file's rows with their columns converted, for any format."""

import dataclasses
import functools
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from aioloader.datasets.blocks.cache import Rows
from aioloader.errors import FormatError
from aioloader.formats.conversion.media import MediaReader, RowError
from aioloader.formats.conversion.plan import Plan
from aioloader.formats.shared.columns import Objects, Values
from aioloader.formats.shared.part import Part, Piece, Position, WrappingPart
from aioloader.runtime.buffers import Allocate
from aioloader.sample import Array, Indices


class ConvertedPart(WrappingPart):
    def __init__(self, part: Part, plan: Plan) -> None:
        super().__init__(part)
        self.plan, self.classes = plan, plan.classes
        self._media = plan.media and MediaReader(plan.media, part.file)
        self.choice, self.typed = plan.choice, part.typed
        self.columnar = part.columnar and plan.media is None
        self.direct = part.direct and _Converted(part.direct, plan, self._media, part.where)

    def block(self, number: int) -> Rows:
        part, first = self._part, int(self.edges[number])
        return _Converted(
            part.block(number), self.plan, self._media, lambda row: part.where(first + row)
        )

    def pieces(self, start: Position | None) -> Iterator[Piece]:
        for piece in self._part.pieces(start):
            where = functools.partial(self._where_in, piece)
            yield piece._replace(rows=_Converted(piece.rows, self.plan, self._media, where))

    def _where_in(self, piece: Piece, row: int) -> str:
        return self.where_streamed(piece.position(row), None)

    def fields(self) -> list[Any]:
        if self.choice is not None:
            return self.choice.fields
        names = dict.fromkeys([*self._part.fields(), *self.plan.needed])
        return [self.plan.renamed.get(name, name) for name in names]

    def media_columns(self) -> Collection[Any]:
        media, choice, stored = self.plan.media, self._part.choice, self._part.media_columns()
        own = (
            [name for name in choice.fields if choice.stored_name(name) in stored] if choice else []
        )
        return own if media is None else [*own, *media.names]

    def with_media_among(self, fields: Collection[Any]) -> "ConvertedPart":
        """Its other columns of media keep what is stored in them, and no file of theirs is read."""
        plan, media = self.plan, self.plan.media
        assert media is not None
        if (choice := plan.choice) is not None:
            wanted = {choice.stored_name(name) for name in choice.fields if name in fields}
        else:
            wanted = {name for name in plan.needed if plan.renamed.get(name, name) in fields}
        images, audio, video = (tuple(n for n in kind if n in wanted) for kind in media[:3])
        media = media._replace(images=images, audio=audio, video=video)
        media = media if audio or video else media._replace(offset=None, duration=None)
        return ConvertedPart(
            self._part, dataclasses.replace(plan, media=media if media.names else None)
        )

    def reading(self) -> object:
        plan = self.plan
        steps = sorted((str(name), repr(steps)) for name, steps in plan.steps.items())
        return self._part.reading(), steps, plan.choice

    def reads_other_files(self) -> bool:
        named = self._media is not None and self._media.has_read.is_set()
        return named or self._part.reads_other_files()

    def versions_of_other_files(self, rows: Indices) -> list[str | None] | None:
        if self._media is None or self._part.direct is None or self._part.reads_other_files():
            return None
        samples = _Converted(self._part.direct, self.plan, None, self.where).with_values(rows)
        return list(map(self._media.versions, samples))


@dataclass(eq=False)
class _Converted:
    _rows: Rows
    _plan: Plan
    _media: MediaReader | None
    _where: Callable[[int], str]

    @property
    def nbytes(self) -> int:
        return self._rows.nbytes

    def samples(self, rows: Indices) -> list[Any]:
        samples = self.with_values(rows)
        if self._media is not None:
            self._media.fill(samples)
        samples = list(map(self._projected, samples))
        for place, sample in enumerate(samples):
            if isinstance(sample, RowError):
                samples[place] = FormatError(f"{self._where(int(rows[place]))}: {sample}")
        return samples

    def with_values(self, rows: Indices) -> list[Any]:
        return list(map(self._with_values, self._rows.samples(rows)))

    def _with_values(self, sample: Any) -> Any:
        if isinstance(sample, Exception):
            return sample
        for name in self._plan.needed:
            sample.setdefault(name, None)
        for name, steps in self._plan.steps.items():
            try:
                for step in steps:
                    sample[name] = step.value(sample.get(name))
            except (ValueError, OverflowError) as error:
                return RowError(f'column "{name}": {error}')
        return sample

    def _projected(self, sample: Any) -> Any:
        if isinstance(sample, Exception):
            return sample
        if (choice := self._plan.choice) is None:
            return self._renamed(sample)
        try:
            return choice.sample(sample)
        except ValueError as error:
            return RowError(str(error))

    def _renamed(self, fields: dict[Any, Any]) -> dict[Any, Any]:
        renamed = self._plan.renamed
        return {renamed.get(name, name): value for name, value in fields.items()}

    def columns(self, rows: Indices, allocate: Allocate) -> dict[str, Array | list[Any]]:
        if self._media is not None:
            raise TypeError("images and clips are decoded one by one")
        found, count = self._rows.columns(rows, allocate), len(rows)
        for name in self._plan.needed:
            found.setdefault(name, [None] * count)
        for name, steps in self._plan.steps.items():
            for step in steps:
                found[name] = step.column(found[name])
        if (choice := self._plan.choice) is None:
            return self._renamed(found)
        columns = {n: Objects(v) if isinstance(v, list) else Values(v) for n, v in found.items()}
        return choice.table(columns, count, str).columns(np.arange(count), allocate)
