"""Asking a second time for what is overdue, and taking whichever answer comes first."""

import asyncio
import contextlib
import dataclasses

from aioloader.errors import StorageError
from aioloader.runtime import loops
from aioloader.storage.interface import Content
from aioloader.storage.pacing import HedgeBudget
from aioloader.storage.transfer import Link, Transfer
from aioloader.storage.transport import Failure, Request, Unchanged


class _Overtaken(Exception):
    def __init__(self, content: Content) -> None:
        self.content = content


class HedgedTransfer(Transfer):
    """For one `read`, which closes it. Without a budget, it never asks twice."""

    def __init__(
        self, link: Link, request: Request, ticket: int, cap: int | None, budget: HedgeBudget | None
    ) -> None:
        super().__init__(link, request, ticket, cap)
        self._budget = budget
        self._second: asyncio.Task[None] | None = None
        self._outcome: _Overtaken | Unchanged | None = None
        if budget is not None:
            budget.earn()

    async def read(self) -> Content:
        try:
            return await super().read()
        except _Overtaken as overtaken:
            return overtaken.content
        finally:
            self.close()
            self._outcome = None
            if self._second is not None:
                self._second.cancel()

    def check(self, now: float) -> None:
        super().check(now)
        if self._outcome is not None:  # it came between two tries
            self._interrupt()
        may_hedge = self._second is None and self._link.host.latencies.is_overdue(
            self._silence(now)
        )
        if may_hedge and self._budget is not None and self._budget.spend():
            self._second = loops.spawn(self._ask_again())

    async def _ask_again(self) -> None:
        link = self._link._replace(options=dataclasses.replace(self._link.options, retries=0))
        second = Transfer(link, self._request, self._ticket, self._cap)
        with contextlib.closing(second), contextlib.suppress(StorageError):  # the first may succeed
            try:
                self._outcome = _Overtaken(await second.read())
            except Unchanged:
                self._outcome = Unchanged()
            self._interrupt()

    def _interrupted(self) -> Failure:
        if self._outcome is not None:
            raise self._outcome
        return super()._interrupted()
