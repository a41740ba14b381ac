"""Our datasets as a source for Ray Data. This module imports Ray."""

import functools
import itertools
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from ray.data import Datasource, ReadTask
from ray.data.block import BlockAccessor, BlockMetadata

from aioloader.datasets.base import Dataset
from aioloader.loader import DataLoader
from aioloader.runtime import loops
from aioloader.sample import Audio, as_fields, is_array_like, measure
from aioloader.sampling.samplers import SequentialSampler
from aioloader.streams.stream import Stream

_BLOCK_BYTES, _MOST_ROWS = 8 * 1024 * 1024, 4096


class Samples(Datasource):  # type: ignore[misc]
    def __init__(self, data: Dataset | Stream, seed: int) -> None:
        super().__init__()
        self._data, self._seed = data, seed
        self._length, self._sample_bytes = None, _BLOCK_BYTES // 32
        if isinstance(data, Dataset):  # once, since Ray asks for the tasks several times
            loop = data._loop_for_blocking_call("to_ray", "a thread")
            self._length, self._sample_bytes = loops.block_on(loop, _sizes(data))

    def get_name(self) -> str:
        return "Aioloader"

    def estimate_inmemory_data_size(self) -> int | None:
        return None if self._length is None else self._length * self._sample_bytes

    def get_read_tasks(self, parallelism: int, *_: Any, **__: Any) -> list[Any]:
        rows = max(1, min(_MOST_ROWS, _BLOCK_BYTES // self._sample_bytes))
        read = functools.partial(_blocks, self._data, self._seed, rows)
        if (length := self._length) is None:
            return [ReadTask(_named(read, None), _metadata(None, None))]
        count = max(1, min(parallelism, length))
        parts = itertools.starmap(
            range, itertools.pairwise(length * n // count for n in range(count + 1))
        )
        return [
            ReadTask(_named(read, part), _metadata(len(part), len(part) * self._sample_bytes))
            for part in parts
        ]


def _named(read: Any, part: range | None) -> Any:
    return lambda: read(part)


def _metadata(rows: int | None, size: int | None) -> Any:
    return BlockMetadata(num_rows=rows, size_bytes=size, input_files=None, exec_stats=None)


async def _sizes(dataset: Dataset) -> tuple[int, int]:
    """It leaves the dataset closed, so that no client of a user's is pickled with it."""
    async with dataset:
        return len(dataset), max(1, measure(await dataset.get(0))[0]) if len(dataset) else 1


def _blocks(data: Any, seed: int, rows: int, part: range | None) -> Iterator[Any]:
    options: Any = {"sampler": SequentialSampler(part.stop)} if part is not None else {}
    loader = DataLoader(
        data, rows, seed=seed, collate_fn=_columns, num_workers=1, rank=0, world_size=1, **options
    )
    if part:  # a slice would count its places, and so its draws, from 0
        loader.load_state_dict(loader.state_dict() | {"position": part.start})
    return map(BlockAccessor.batch_to_block, loader)


def _columns(samples: list[Any]) -> dict[str, list[Any]]:
    rows = [_row(as_fields(sample)) for sample in samples]
    return {name: [row.get(name) for row in rows] for name in {n: 0 for row in rows for n in row}}


def _row(fields: Mapping[Any, Any]) -> dict[str, Any]:
    row: dict[str, Any] = {}
    for name, value in fields.items():
        if isinstance(value, Audio):
            row[f"{name}_sample_rate"], value = value.sample_rate, value.samples
        row[str(name)] = np.asarray(value)[()] if is_array_like(value) else value
    return row
