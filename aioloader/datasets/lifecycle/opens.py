"""Counted opens, and the rule that a dataset stays on one loop from `open` to `close`."""

import asyncio
import contextvars
import os
import threading
from collections import Counter
from collections.abc import AsyncGenerator, Awaitable, Callable, Hashable
from typing import Any, TypeAlias

from aioloader.runtime import edge, loops
from aioloader.runtime.loops import Loop

_inside_hooks: contextvars.ContextVar["frozenset[Lifecycle]"] = contextvars.ContextVar(
    "inside_hooks", default=frozenset()
)

Hook: TypeAlias = Callable[[], Awaitable[None]]
"""A dataset's own `open` or `close`."""


class Session:
    """A dataset's stay on one loop. It is open while anyone holds it."""

    def __init__(self, lifecycle: "Lifecycle", loop: Loop, on_open: Hook, on_close: Hook) -> None:
        self.loop = loop
        self.holders: Counter[Hashable] = Counter()
        self._lifecycle = lifecycle
        self._on_open, self._on_close = on_open, on_close
        self._process = os.getpid()
        self._turn = asyncio.Lock()
        self._keeper: tuple[AsyncGenerator[Hook, None], Hook] | None = None

    @property
    def _alive(self) -> bool:
        # A forked child inherits loops that claim to run, without the threads that ran them.
        return loops.is_alive(self.loop) and self._process == os.getpid()

    @property
    def is_open(self) -> bool:
        return self._keeper is not None and self._alive

    @property
    def in_use(self) -> bool:
        busy = self.holders or self._keeper is not None or self._turn.locked()
        return bool(busy) and self._alive

    async def settle(self) -> None:
        """Open or close, whichever the holders call for. Runs on `self.loop`."""
        async with self._turn:
            if self.holders and self._keeper is None:
                keeper = self._stay_open()
                self._keeper = keeper, await anext(keeper)
            elif not self.holders and self._keeper is not None:
                keeper, close = self._keeper
                try:
                    await close()  # outside the generator, so that a loop that ends waits for it
                finally:
                    if not keeper.ag_running:  # type: ignore[attr-defined]
                        await keeper.aclose()

    async def _stay_open(self) -> AsyncGenerator[Hook, None]:
        # asyncio finishes suspended generators when their loop ends or they are collected. So
        # `close` runs, and on the right loop, even if nobody asks, with no task left waiting.
        opened, closing = False, asyncio.Lock()

        async def run_open() -> None:
            nonlocal opened
            await self._run_hook(self._on_open)
            opened = True  # on trio, it may succeed while this task is being cancelled

        async def close() -> None:
            nonlocal opened
            async with closing:
                if opened:
                    opened, self._keeper = False, None
                    await call(self._run_hook, self._on_close, cleanup=True)

        with edge.users_task() as call:
            try:
                await call(run_open)
                yield close
            finally:
                await close()

    async def _run_hook(self, hook: Hook) -> None:
        token = _inside_hooks.set(_inside_hooks.get() | {self._lifecycle})
        try:
            await hook()
        finally:
            _inside_hooks.reset(token)

    def settle_soon(self) -> None:
        def start() -> None:
            if not self.holders:
                loops.spawn(self.settle())

        loops.call_soon(self.loop, start)


class Lifecycle:
    """One dataset's count of opens, for any thread or loop. A holder is any hashable token."""

    def __init__(self, owner_id: int = 0) -> None:
        self.owner_id = owner_id
        self.session: Session | None = None
        self._lock = threading.RLock()  # finalizers release, and they may interrupt a holder

    def __reduce__(self) -> tuple[Any, ...]:
        return Lifecycle, ()

    @property
    def inside_hook(self) -> bool:
        """True within the dataset's own `open` or `close`, which must not wait for themselves."""
        return self in _inside_hooks.get()

    async def hold(self, holder: Hashable, preferred: Loop, on_open: Hook, on_close: Hook) -> None:
        """Add one hold, and open if need be."""
        with self._lock:
            if self.session is None or not self.session.in_use:
                self.session = Session(self, preferred, on_open, on_close)
            session = self.session
            session.holders[holder] += 1
        try:
            if not session.is_open:
                await loops.run_on(session.loop, session.settle())
        except BaseException:
            self._drop(holder, every=False)
            session.settle_soon()
            raise

    async def release(self, holder: Hashable, *, every: bool = True) -> None:
        """Drop `holder`'s holds, or one of them, and close if no others remain."""
        if session := self._drop(holder, every):
            await loops.run_on(session.loop, session.settle())

    def release_soon(self, holder: Hashable) -> None:
        if session := self._drop(holder, every=True):
            session.settle_soon()

    def _drop(self, holder: Hashable, every: bool) -> Session | None:
        """Gives the session if that leaves it to be closed."""
        with self._lock:
            session = self.session
            if session is None:
                return None
            if every or session.holders[holder] <= 1:
                del session.holders[holder]
            else:
                session.holders[holder] -= 1
            return session if not session.holders and session.in_use else None
