"""Counting the samples that a fast path left to a slower one, for `stats().fallbacks`."""

from collections.abc import Callable
from contextvars import ContextVar

counter: ContextVar[Callable[[str, int], None] | None] = ContextVar("fallbacks", default=None)
"""Set in a run's tasks, and passed on to the threads that work for them."""


def count_fallback(path: str, samples: int = 1) -> None:
    if (count := counter.get()) is not None:
        count(path, samples)
