"""Seeding the samplers that can be seeded, so that each rank and each resume gets one order.

The user's sampler is left as it is, since several loaders may share it.
"""

import copy
import sys
from collections.abc import Callable
from typing import Any

from aioloader.sampling.buckets import BucketSampler
from aioloader.sampling.samplers import BatchSampler, ComputedSampler
from aioloader.sampling.seeds import hashed

_TORCHS_RANDOM = ("RandomSampler", "SubsetRandomSampler", "WeightedRandomSampler")


def with_default_seed(sampler: Any, seed: int) -> Any:
    """`sampler`, in which a built-in one that was given no seed has this one."""

    def seeded(inner: Any) -> Any:
        built_in = _iterates_as(inner, ComputedSampler, BucketSampler)
        return _copy_with(inner, _seed=seed) if built_in and inner._unseeded else inner

    return _change_innermost(sampler, seeded)


def with_torch_generator(sampler: Any, seed: int, epoch: int) -> Any:
    """`sampler`, in which a random one of torch's draws from a generator for this epoch alone."""

    def seeded(inner: Any) -> Any:
        if not _iterates_as(inner, *_torchs(*_TORCHS_RANDOM)):
            return inner
        torch, given = sys.modules["torch"], inner.generator
        if given is None or given is torch.default_generator:
            start = int(hashed(1, "torch", seed, epoch)[0])
        elif epoch:
            start = int(hashed(1, "torch", given.initial_seed(), epoch)[0])
        else:  # the first epoch is the one that torch's own loader gives
            start = given.initial_seed()
        return _copy_with(inner, generator=torch.Generator().manual_seed(start))

    return _change_innermost(sampler, seeded)


def groups_by_ranks(sampler: Any) -> bool:
    return _iterates_as(sampler, BucketSampler)


def with_segments(sampler: Any, segments: list[tuple[int, int]]) -> Any:
    """A `BucketSampler` that knows from which position on each world size deals it."""
    return _copy_with(sampler, _segments=segments)


def _change_innermost(sampler: Any, change: Callable[[Any], Any]) -> Any:
    """Only through wrappers that keep no state, which their copies would take away."""
    if not _iterates_as(sampler, BatchSampler, *_torchs("BatchSampler")):
        return change(sampler)
    inner = _change_innermost(sampler.sampler, change)
    return sampler if inner is sampler.sampler else _copy_with(sampler, sampler=inner)


def _torchs(*names: str) -> list[Any]:
    module = sys.modules.get("torch.utils.data")
    return [getattr(module, name) for name in names] if module else []


def _iterates_as(sampler: Any, *kinds: Any) -> bool:
    return any(getattr(type(sampler), "__iter__", None) is kind.__iter__ for kind in kinds)


def _copy_with(sampler: Any, /, **changes: Any) -> Any:
    changed = copy.copy(sampler)
    vars(changed).update(changes)
    return changed
