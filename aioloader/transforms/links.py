"""Which of a sample's links a chain uses, and which step is the first to see each."""

from typing import Any

from aioloader.sample import LINKED, Encoded, Stored, map_values, value_at
from aioloader.transforms.base import Transform
from aioloader.transforms.chain import Chain


def links_used(chain: Chain, sample: Any) -> list[tuple[Any, Transform | None]]:
    """Each with the chain's clip step, if that is what decodes it. It does no I/O."""
    step = chain.clip_step
    sample, _, path = chain._arrange(sample, step)
    first = None if path is None else value_at(sample, path)
    values: list[Any] = []
    map_values(sample, lambda v: values.append(v.encoded if isinstance(v, Stored) else v))
    links = [value for value in values if isinstance(value, Encoded) and value._state == LINKED]
    return [(link, step if link is first else None) for link in links]
