"""What states and errors say of a sampler."""

from collections.abc import Iterable
from typing import Any

from aioloader.sampling.buckets import BucketSampler
from aioloader.sampling.samplers import BatchSampler, ComputedSampler


def describe(sampler: Iterable[Any]) -> str:
    if isinstance(sampler, BatchSampler):
        return f"BatchSampler({describe(sampler.sampler)}, {sampler.batch_size})"
    if isinstance(sampler, BucketSampler):
        return sampler._describe()
    if isinstance(sampler, ComputedSampler):
        return f"{type(sampler).__name__}({len(sampler)}, seed={sampler._seed})"
    return "custom"


def unrepeatable(sampler: object, when: str) -> ValueError:
    return ValueError(
        f"{type(sampler).__name__} gives another order {when}, and some samples would be lost. "
        "Give it a set_epoch method and seed its draws from that epoch, or use shuffle=True or a "
        "built-in sampler."
    )
