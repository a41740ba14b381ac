"""A loader's checked options, as the stages need them."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

from aioloader.outputs.base import Output
from aioloader.runtime.numa import NumaNode

if TYPE_CHECKING:
    from aioloader.runtime.processes.pool import ProcessPool


@dataclass(frozen=True, slots=True)
class Settings:
    workers: int
    concurrency: int | None = None
    prefetch: int = 2
    memory_limit: int = 1024**3
    timeout: float | None = None
    retries: int = 0
    rate_limit: float | None = None
    latest_calls: dict[object, deque[float]] = field(default_factory=dict, compare=False)
    """When each function with a rate limit was last called. It lasts from epoch to epoch."""
    ordered: bool = True
    keep_batches_together: bool = False
    """Out of order, a batch sampler's batches may change places but not samples."""
    on_error: Literal["raise", "skip", "replace"] = "raise"
    max_error_rate: float = 0.5
    keep_every_step: bool = False
    """Ranks that must stay even can't leave out a batch."""
    collate_fn: Callable[..., Any] | None = None
    batch_transform: Callable[..., Any] | None = None
    batch_transform_in_background: bool = False
    """Where it runs if it is async."""
    max_wait: float | None = None
    output: Output = field(default_factory=Output)
    node: NumaNode | None = None
    processes: "ProcessPool | None" = None
