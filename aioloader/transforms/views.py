"""Samples in which some fields hold several views: taking them apart and putting them together."""

import pickle
from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from typing import Any, Self

import numpy as np

from aioloader.sample import Path, is_array_like, rebuild_sequence, replace_at, value_at


class Views(tuple[Any, ...]):
    """A field's value in each view. Its type tells later steps to act on all of them."""

    __slots__ = ()

    @classmethod
    def _make(cls, values: Iterable[Any]) -> Self:
        """As a named tuple's, through which samples are rebuilt."""
        return cls(values)


def paths_of_views(sample: Any) -> list[Path]:
    """This runs before every step, so it asks only for the containers that `join` makes."""
    if type(sample) is Views:
        return [()]
    if type(sample) is not dict and not isinstance(sample, tuple):
        return []
    return [
        (key, *rest)
        for key, part in (sample.items() if type(sample) is dict else enumerate(sample))
        if isinstance(part, (dict, tuple))
        for rest in paths_of_views(part)
    ]


def with_plain_tuples(batch: Any) -> Any:
    """JAX and `torch.compile` don't look into a subclass of tuple."""
    for path in paths_of_views(batch):
        batch = replace_at(batch, path, tuple(map(with_plain_tuples, value_at(batch, path))))
    return batch


def count_at(sample: Any, paths: Iterable[Path], field: Path) -> int:
    """How many views there are of a field, or 0."""
    return next((len(value_at(sample, path)) for path in paths if field[: len(path)] == path), 0)


def with_count(sample: Any, paths: Iterable[Path], count: int) -> list[Path]:
    """Fields with another number of views come from another `MultiView`."""
    return [path for path in paths if len(value_at(sample, path)) == count]


def pick(sample: Any, paths: Iterable[Path], view: int) -> Any:
    """The sample as one view has it."""
    for path in paths:
        sample = replace_at(sample, path, value_at(sample, path)[view])
    return sample


def each_view(sample: Any) -> list[Any]:
    """A sample for each view, or the sample itself if it has none."""
    if not (paths := paths_of_views(sample)):
        return [sample]
    count = len(value_at(sample, paths[0]))
    paths = with_count(sample, paths, count)
    return [one for view in range(count) for one in each_view(pick(sample, paths, view))]


def join(sample: Any, results: Sequence[Any], own: Collection[Path], path: Path = ()) -> Any:
    """One sample from what each view made of it.

    The fields at the paths `own`, and new ones, get a value for each view. The others are shared.
    That is settled beforehand and not by what changed, so that all samples are alike.
    """
    if path in own:
        return Views(results)
    if all(result is sample for result in results) and not _leads_to(own, path):
        return sample
    if isinstance(sample, Mapping) and all(isinstance(result, Mapping) for result in results):
        if any(result.keys() != results[0].keys() for result in results):
            raise ValueError(f"the views must have the same fields, not {[*map(list, results)]}")
        columns = {key: [result[key] for result in results] for key in results[0]}
        return {
            key: join(sample[key], column, own, (*path, key)) if key in sample else Views(column)
            for key, column in columns.items()
        }
    if isinstance(sample, tuple) and all(_is_as_long(result, sample) for result in results):
        places = enumerate(zip(sample, *results, strict=True))
        parts = (join(part, column, own, (*path, place)) for place, (part, *column) in places)
        return rebuild_sequence(sample, parts)
    if _leads_to(own, path):
        return Views(results)
    if not all(_is_same(result, sample) for result in results):
        raise ValueError(
            f"a step changed the field {_name(path)!r} in one view, but the views share it. Give "
            "the new value another name, or change it outside MultiView"
        )
    return sample


def _leads_to(own: Collection[Path], path: Path) -> bool:
    return any(each[: len(path)] == path for each in own)


def _is_as_long(result: Any, sample: Sequence[Any]) -> bool:
    return isinstance(result, tuple | list) and len(result) == len(sample)


def _is_same(first: Any, second: Any) -> bool:
    """A user's function is given a copy of the sample, so it returns no value as it was."""
    if first is second:
        return True
    if isinstance(first, list) and _is_as_long(second, first):
        return all(map(_is_same, first, second))
    if is_array_like(first) and is_array_like(second):
        first, second = np.asarray(first), np.asarray(second)
        return first.shape == second.shape and _contents(first) == _contents(second)
    return pickle.dumps(first) == pickle.dumps(second)


def _contents(array: Any) -> bytes:
    return pickle.dumps(array.tolist()) if array.dtype.hasobject else array.tobytes()


def _name(path: Path) -> Hashable:
    return path[0] if len(path) == 1 else path
