"""`to_ray` and `from_ray`."""

from collections.abc import Iterator
from typing import Any

from aioloader import extras
from aioloader.datasets.adapter import as_dataset
from aioloader.streams.stream import Stream


def to_ray(data: Any, *, seed: int = 0) -> Any:
    """A Ray Data dataset with a row for each finished sample. Each worker reads its own part.

    Random transforms draw as in an unshuffled first epoch, however Ray splits the work. A stream
    can't be split, so one task reads it. It blocks, to find a dataset's length.
    """
    ray_data = extras.require("ray.data", "ray", "to_ray")
    from aioloader.distributed.datasource import Samples

    return ray_data.read_datasource(
        Samples(data if isinstance(data, Stream) else as_dataset(data), seed)
    )


def from_ray(data: Any) -> Stream:
    """A stream of a Ray Data dataset's rows, or of a Ray Train worker's `get_dataset_shard`.

    A dataset is read in order, so that ranks can share it and a resume can replay it. A worker's
    shard is already that rank's part, and is not split again.
    """
    ray_data = extras.require("ray.data", "ray", "from_ray")
    if isinstance(data, ray_data.DataIterator):
        return Stream(lambda rank, world_size: _rows(data))
    if not isinstance(data, ray_data.Dataset):
        raise TypeError(f"from_ray takes a Ray Data dataset, not {type(data).__name__}")
    ordered = ray_data.Dataset.copy(data, _deep_copy=True)
    ordered.context.execution_options.preserve_order = True
    return Stream(lambda: _rows(ordered))


def _rows(data: Any) -> Iterator[dict[str, Any]]:
    """By way of batches, where tensors are arrays. Ray's own are read-only."""
    for batch in data.iter_batches(batch_size=None, batch_format="numpy"):
        for values in zip(*batch.values(), strict=True):
            copies = (value.copy() if getattr(value, "ndim", 0) else value for value in values)
            yield dict(zip(batch, copies, strict=True))
