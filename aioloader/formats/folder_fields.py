"""A folder, read for only some of its fields."""

from collections.abc import Sequence
from typing import Any

from aioloader.datasets.blocking import BlockingDataset
from aioloader.datasets.context import ReadContext
from aioloader.datasets.lifecycle import guards
from aioloader.runtime import loops
from aioloader.stages.readers import Reader


class FolderFields(BlockingDataset):
    """Stands in for `whole`, a `ClassFolder` or a `CocoDataset`, and opens no file unless
    `names` need one."""

    _in_memory = True

    def __init__(self, whole: Any, names: Sequence[Any]) -> None:
        self._whole, self._names = whole, names
        self.max_concurrency = whole.max_concurrency
        self._lease = guards.Lease([whole])

    def __repr__(self) -> str:
        return repr(self._whole)

    def __len__(self) -> int:
        return len(self._whole)

    async def open(self) -> None:
        await self._lease.acquire(loops.background.loop)

    async def close(self) -> None:
        await self._lease.release()

    def _own_reader(self, context: ReadContext) -> Reader:
        schema = self._whole._schema_of_samples()
        if not any(schema.get(name, True) for name in self._names):
            return super()._own_reader(context)
        reader: Reader = self._whole._own_reader(context)
        return reader

    def _load(self, index: int) -> Any:
        return self._whole._listed_fields(index)

    def _narrowed_to_fields(self, names: Sequence[Any]) -> Any:
        return FolderFields(self._whole, names)

    def _schema_of_samples(self) -> Any:
        return self._whole._schema_of_samples()

    def _names_of_fields(self) -> Any:
        return self._whole._names_of_fields()

    def _key_of_sample(self, index: int) -> Any:
        return self._whole._key_of_sample(index)

    def _check_state_of_version_1(self) -> None:
        self._whole._check_state_of_version_1()

    def _has_versions(self) -> bool:
        return bool(self._whole._has_versions())

    def _origin(self, vouched: bool) -> Any:
        return self._whole._origin(vouched)
