"""Which of a sample's links a chain uses, and of which it needs only a clip."""

from typing import Any

from aioloader.sample import LINKED, Encoded, Stored, map_values, value_at
from aioloader.transforms.chain import Chain
from aioloader.transforms.clip_head import ClipHead


def is_link(value: Any) -> bool:
    return isinstance(value, Encoded) and value._measured_as == LINKED


def links_used(chain: Chain, sample: Any) -> list[tuple[Any, ClipHead | None]]:
    """Each with the chain's leading clip step, if that is what decodes it. It does no I/O."""
    found = chain.clips and chain.find_video(sample)
    clipped = value_at(*found) if found else None
    values: list[Any] = []
    arranged = found[0] if found else chain._arrange(sample, None)[0]
    map_values(arranged, lambda v: values.append(v.encoded if isinstance(v, Stored) else v))
    return [(link, chain.clips if link is clipped else None) for link in filter(is_link, values)]
