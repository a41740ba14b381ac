"""Wrappers that give a subclass's own `open`, `close`, `get` and `read` the dataset's rules.

Without them, `await ds.open()` followed by a loader would open twice, and `await ds.get(0)` would
use a background dataset's clients from the wrong loop. A call through `super()` passes straight on.
"""

import asyncio
import functools
from collections.abc import Callable, Sequence
from typing import Any

from aioloader.datasets.lifecycle.opens import Lifecycle
from aioloader.runtime import edge, loops
from aioloader.runtime.loops import Loop

_EXPLICIT = "open() or async with"
_ON_FIRST_NEED = "get or read"


def is_ours(defined: Any) -> bool:
    return str(getattr(defined, "__module__", "")).startswith("aioloader.")


def lifecycle(dataset: Any) -> Lifecycle:
    # Through `vars`, since a subclass may be frozen, or never call the base `__init__`.
    found: Lifecycle | None = vars(dataset).get("_aioloader_lifecycle")
    if found is None:
        found = vars(dataset).setdefault("_aioloader_lifecycle", Lifecycle(id(dataset)))
    if found.owner_id != id(dataset):  # a copy
        found = vars(dataset)["_aioloader_lifecycle"] = Lifecycle(id(dataset))
    return found


def unguarded(dataset: Any, name: str) -> Callable[..., Any]:
    method = getattr(dataset, name)
    inner = getattr(method, "_unguarded", None)
    return method if inner is None else _bind(inner, dataset)


def _bind(method: Any, dataset: Any) -> Callable[..., Any]:
    bound: Callable[..., Any] = method.__get__(dataset, type(dataset))
    return bound


def home_loop(dataset: Any, callers_loop: Loop) -> Loop:
    """Where the dataset is open, or else where it belongs."""
    if (session := lifecycle(dataset).session) and session.in_use:
        return session.loop
    return loops.background.loop if dataset.background else callers_loop


async def hold(dataset: Any, holder: object, callers_loop: Loop) -> None:
    """Keep the dataset open until `holder` releases it."""
    if dataset._has_hooks:
        hooks = unguarded(dataset, "open"), unguarded(dataset, "close")
        await lifecycle(dataset).hold(holder, home_loop(dataset, callers_loop), *hooks)


class Lease:
    """Keeps some datasets open, for a loader or for one pass."""

    def __init__(self, datasets: Sequence[Any]) -> None:
        self._datasets = datasets
        self.holder = object()  # which refers to no dataset, so that it makes no cycle

    async def acquire(self, callers_loop: Loop) -> None:
        for dataset in self._datasets:
            await hold(dataset, self.holder, callers_loop)

    async def release(self) -> None:
        releases = (lifecycle(dataset).release for dataset in self._datasets)
        await loops.close_all(functools.partial(release, self.holder) for release in releases)

    def release_soon(self) -> None:
        for dataset in self._datasets:
            lifecycle(dataset).release_soon(self.holder)


def is_open(dataset: Any) -> bool:
    session = lifecycle(dataset).session
    return not dataset._has_hooks or (session is not None and session.is_open)


async def open_on_first_need(dataset: Any) -> None:
    if not is_open(dataset) and not lifecycle(dataset).inside_hook:
        await hold(dataset, _ON_FIRST_NEED, asyncio.get_running_loop())


@edge.any_loop
async def _open(dataset: Any, call: Callable[[], Any]) -> None:
    await hold(dataset, _EXPLICIT, asyncio.get_running_loop())


@edge.shielded
async def _close(dataset: Any, call: Callable[[], Any]) -> None:
    state = lifecycle(dataset)
    if state.session is None and not dataset._opens_itself:
        await open_on_first_need(dataset)  # what there is to close was made by `__init__`
    await state.release(_EXPLICIT, every=False)
    if state.session is not None and _EXPLICIT not in state.session.holders:
        await state.release(_ON_FIRST_NEED)


@edge.any_loop
async def _read(dataset: Any, call: Callable[[], Any]) -> Any:
    await open_on_first_need(dataset)
    return await loops.run_on(home_loop(dataset, asyncio.get_running_loop()), edge.call_user(call))


_RULES = {"open": _open, "close": _close, "get": _read, "read": _read}


def is_guarded(method: Any) -> bool:
    # Not by `hasattr`: a user's decorator over a guarded method copies its attributes.
    return getattr(method, "_guard", None) is method


def guard(name: str, method: Any) -> Any:
    if is_guarded(method):
        return method
    if is_ours(method):
        method = edge.shielded(method) if name == "close" else edge.any_loop(method)

    @functools.wraps(method)
    async def guarded(self: Any, *args: Any, **options: Any) -> Any:
        call = functools.partial(_bind(method, self), *args, **options)
        outermost = getattr(type(self), name) is guarded
        if outermost and (self._has_hooks or self.background) and not lifecycle(self).inside_hook:
            return await _RULES[name](self, call)
        return await edge.call_user(call)

    vars(guarded).update(_guard=guarded, _unguarded=method)
    return guarded
