"""A dataset over files, read for only some of its fields."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from aioloader.caching.origins import Origin
from aioloader.datasets.blocks.dataset import BlockDataset, Blocks
from aioloader.datasets.context import ReadContext
from aioloader.datasets.lifecycle import guards
from aioloader.runtime import blocking, loops
from aioloader.sample import Indices
from aioloader.sampling.blocks import Layout
from aioloader.stages.readers import Reader


@dataclasses.dataclass(frozen=True, eq=False)
class _NarrowBlocks(Blocks):
    """The whole dataset decides the order of a shuffle, so that a `Select` never changes it."""

    whole: Blocks

    @property
    def layout(self) -> Layout:
        return self.whole.layout

    @property
    def shuffle_by_blocks(self) -> bool:
        return self.whole.shuffle_by_blocks


class Narrowed(BlockDataset):
    """Stands in for `whole`, a `FormatDataset`, whose fields are known only once it is open."""

    def __init__(self, whole: Any, names: Sequence[Any]) -> None:
        super().__init__(whole._block_memory)
        self._whole, self._names = whole, names
        self._whole_blocks_are_faster = whole._whole_blocks_are_faster
        self.max_concurrency = whole.max_concurrency
        self._lease = guards.Lease([whole])  # the copy uses its connections
        self._found: tuple[Any, Blocks] | None = None

    def __repr__(self) -> str:
        return repr(self._whole)

    async def open(self) -> None:
        await self._lease.acquire(loops.background.loop)
        try:
            await loops.run_on(blocking.io.loop, self._find())
        except BaseException:
            self._lease.release_soon()
            raise

    async def close(self) -> None:
        await super().close()
        await self._lease.release()

    async def _find(self) -> tuple[Any, Blocks]:
        if self._found is None:
            whole = (await self._whole._scan_once()).blocks
            copy = await blocking.run(self._whole._with_only_fields, self._names)
            narrow = (await copy._scan_once()).blocks
            if narrow.length != whole.length or _versions(copy) != _versions(self._whole):
                # The files have changed, which reading will report.
                copy, narrow = self._whole, whole
            parts = {
                field.name: getattr(narrow, field.name) for field in dataclasses.fields(narrow)
            }
            self._found = copy, _NarrowBlocks(**parts, whole=whole)
        return self._found

    def _copy_and_blocks(self) -> tuple[Any, Blocks]:
        return self._found or blocking.wait_for(self._find())

    def _has_blocks(self) -> bool:
        return self._found is not None

    def _blocks(self) -> Blocks:
        return self._copy_and_blocks()[1]

    def _own_reader(self, context: ReadContext) -> Reader:
        copy, _ = self._copy_and_blocks()
        reader: Reader = copy._sized_for_media(super()._own_reader(context), context)
        return reader

    def _narrowed_to_fields(self, names: Sequence[Any]) -> Any:
        return Narrowed(self._whole, names)

    def _schema_of_samples(self) -> Any:
        return self._whole._schema_of_samples()

    def _fields_declared_media(self) -> Any:
        return self._whole._fields_declared_media()

    def _numbered_columns(self) -> Any:
        return {n: v for n, v in self._whole._numbered_columns().items() if n in self._names}

    def _names_of_fields(self) -> Any:
        return self._whole._names_of_fields()

    def _edges_of_files(self, length: int) -> Indices:
        return self._blocks().file_edges

    def _key_of_sample(self, index: int) -> Any:
        return self._whole._key_of_sample(index)

    def _has_versions(self) -> bool:
        return bool(self._whole._has_versions())

    def _origin(self, vouched: bool) -> Origin:
        origin: Origin = self._copy_and_blocks()[0]._origin(vouched)
        return origin


def _versions(dataset: Any) -> list[object]:
    return [(p.file.location, p.file.size, p.file.identity) for p in dataset._opened.parts]
