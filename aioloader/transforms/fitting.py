"""A field's mean, spread and range over a whole dataset, in one pass."""

import functools
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from aioloader import arguments
from aioloader.runtime import edge
from aioloader.sample import Array, Audio, Path, is_clip, value_at
from aioloader.transforms.base import Transform
from aioloader.transforms.layouts import looks_channels_last
from aioloader.transforms.views import each_view

Axis: TypeAlias = int | Literal["auto"] | None

_BATCH = 64
_VALUES_AT_ONCE = 1 << 18


class Summary(NamedTuple):
    """Each array has a number for each entry along `axis`."""

    axis: int | None
    axes_after: int
    count: Array  # type: ignore[assignment]
    mean: Array
    squares: Array
    """Of the distances from the mean. Those of the values themselves would cancel."""
    least: Array
    most: Array

    def broadcast(self, values: Array) -> Array:
        return values.reshape(values.shape + (1,) * self.axes_after)

    def merged(self, other: "Summary") -> "Summary":
        if (self.axis, self.mean.shape) != (other.axis, other.mean.shape):
            raise ValueError(
                f"can't fit along axis {self.axis}: one sample has {self.mean.size} entries there, "
                f"and another {other.mean.size}. Pass another axis, or axis=None"
            )
        count, gap = self.count + other.count, other.mean - self.mean
        share = other.count / np.maximum(count, 1)
        return self._replace(
            count=count,
            mean=self.mean + gap * share,
            squares=self.squares + other.squares + gap**2 * self.count * share,
            least=np.fmin(self.least, other.least),
            most=np.fmax(self.most, other.most),
        )


@edge.any_loop
async def summarise(data: Any, step: Transform, axis: Axis) -> Summary:
    """Of the field that `step` acts on. The data's own loader reads it, and its workers count."""
    if axis is not None and axis != "auto":
        axis = arguments.integer("axis", axis)
    if not hasattr(data, "_loop_for_blocking_call"):
        raise TypeError(
            f"fit takes a dataset or a stream, not {type(data).__name__}: wrap it in al.as_dataset"
        )
    found: Summary | None = None
    count = functools.partial(_of_samples, step, axis)
    async with data.batch(_BATCH, collate_fn=count, rank=0, world_size=1) as loader:
        async for part in loader:
            if isinstance(part, Exception):
                raise part
            found = part if found is None else found.merged(part)
    if found is None or not found.count.all():
        raise ValueError("can't fit: there are no samples, or an entry is NaN in all of them")
    if not (np.isfinite(found.least).all() and np.isfinite(found.most).all()):
        raise ValueError("can't fit: the data holds an infinite value")
    return found


def _of_samples(step: Transform, axis: Axis, samples: list[Any]) -> Summary | Exception:
    """What is wrong with the request is handed back, or it would pass for a failed batch."""
    try:
        samples = [view for sample in samples for view in each_view(sample)]
        values = [value_at(sample, step._find(sample)) for sample in samples]
        arrays = [array for value in values for array in _arrays_in(value)]
        if axis == "auto":
            axis = _axis_of_channels(arrays[0], step._find(samples[0]))
        alike = len({array.shape for array in arrays}) == 1
        if alike and arrays[0].size * len(arrays) <= _VALUES_AT_ONCE:
            return _of_stack(np.stack(arrays), axis)
        return functools.reduce(Summary.merged, (_of_stack(one[None], axis) for one in arrays))
    except (ValueError, TypeError) as error:
        return error


def _arrays_in(value: Any) -> list[Array]:
    """A clip gives its frames, since the fitted step counts its axes within one."""
    value = value.samples if isinstance(value, Audio) else value
    array = np.asarray(np.nan if value is None else value)
    if array.dtype.kind not in "biuf":
        raise TypeError(f"fit needs numbers, not {value!r:.60}")
    return list(array) if is_clip(value) else [array]


def _axis_of_channels(array: Array, path: Path) -> int | None:
    grey = array.ndim == 2 and (array.dtype == np.uint8 or "image" in path)
    return None if grey or not array.ndim else -1 if looks_channels_last(array.shape) else 0


def _of_stack(stack: Array, axis: int | None) -> Summary:
    shape = stack.shape[1:]
    values: Array
    if axis is None:
        values, after = stack.astype(np.float64).ravel(), 0
    elif -len(shape) <= axis < len(shape):
        values = np.moveaxis(stack, 1 + axis % len(shape), 0).astype(np.float64, "C")
        values, after = values.reshape(shape[axis], -1), len(shape) - 1 - axis % len(shape)
    else:
        raise ValueError(f"can't fit along axis {axis} of a sample of shape {shape}")
    least = np.fmin.reduce(values, axis=-1, initial=np.inf)
    most = np.fmax.reduce(values, axis=-1, initial=-np.inf)
    absent = ~np.isfinite(values)
    count = values.shape[-1] - np.isnan(values).sum(axis=-1)
    values[absent] = 0
    mean = values.sum(axis=-1) / np.maximum(count, 1)
    values -= mean[..., None]
    values[absent] = 0
    return Summary(axis, after, count, mean, np.square(values).sum(axis=-1), least, most)
