"""Asking a second time for what is overdue, and taking whichever answer comes first."""

import asyncio
import contextlib
from collections.abc import Callable
from time import monotonic

from aioloader.errors import StorageError
from aioloader.runtime import loops
from aioloader.storage.interface import Content
from aioloader.storage.pacing import HedgeBudget, Latencies
from aioloader.storage.transfer import Transfer
from aioloader.storage.transport import Unchanged

_SOONEST_CHECK_SECONDS = 0.02


async def read_hedged(
    make: Callable[[], Transfer], latencies: Latencies, budget: HedgeBudget
) -> Content:
    """Most reads need no second, so the first runs in the caller's task and costs only a timer."""
    loop, first = asyncio.get_running_loop(), make()
    second: asyncio.Task[None] | None = None
    timer: asyncio.TimerHandle
    answers: list[Content | None] = []

    async def read_again() -> None:
        with contextlib.closing(make()) as transfer:
            try:
                answers.append(await transfer.read())
            except Unchanged:
                answers.append(None)
            except StorageError:  # the first may yet succeed
                return
        if not overtaken.expired():
            overtaken.reschedule(loop.time())

    def check() -> None:
        nonlocal timer, second
        silent = 0.0 if first.heard_at is None else monotonic() - first.heard_at
        if (patience := latencies.patience(silent)) <= 0 and budget.spend():
            second = loops.spawn(read_again())
        else:
            timer = loop.call_later(max(abs(patience), _SOONEST_CHECK_SECONDS), check)

    budget.earn()
    timer = loop.call_later(latencies.patience(0.0), check)
    try:
        async with asyncio.timeout(None) as overtaken:
            return await first.read()
    except TimeoutError:
        if answers[0] is None:
            raise Unchanged from None
        return answers[0]
    finally:
        timer.cancel()
        first.close()
        if second is not None:
            second.cancel()
