"""Running one test on each kind of event loop, and catching calls that block the background one."""

import asyncio
import contextlib
import functools
import inspect
import os
import sys
import threading
import time
import traceback
from unittest import mock

import anyio
import pytest

from aioloader.runtime import loops

_BLOCKING_EVENTS = frozenset(
    {"open", "os.listdir", "os.scandir", "os.mkdir", "os.remove", "os.rename"}
    | {"socket.getaddrinfo", "subprocess.Popen"}
)
_found = []
"""A list of calls for each detector that is on."""


def _note(call, arguments):
    if not _found or threading.current_thread().name != "aioloader-background":
        return
    if call == "open" and str(arguments[0]).startswith(("/proc/", "/sys/")):  # no disk is asked
        return
    stack = traceback.walk_stack(sys._getframe(2))
    places = [f"{frame.f_code.co_filename}:{line}" for frame, line in stack]
    if not any("importlib" in place for place in places):  # an import happens once
        _found[-1].append(f"{call} at {' < '.join(places[:8])}")


sys.addaudithook(lambda event, given: _note(event, given) if event in _BLOCKING_EVENTS else None)


def _noting(module, name):
    """For calls that raise no audit event."""
    function = getattr(module, name)

    def noted(*args, **options):
        _note(f"{module.__name__}.{name}", args)
        return function(*args, **options)

    return mock.patch.object(module, name, noted)


@contextlib.contextmanager
def no_blocking_in_the_background():
    """Fails on leaving, since an error raised in the call itself might pass for a bad sample."""
    _found.append(calls := [])
    try:
        with _noting(time, "sleep"), _noting(os, "stat"), _noting(os, "pread"):
            yield
    finally:
        _found.pop()
    assert not calls, f"the background loop was blocked by {calls[0]}"


def run_on(loop, function, *args):
    """`loop` is "asyncio", "uvloop", "trio" or "anyio-trio"."""
    library = loop.removeprefix("anyio-")
    module = pytest.importorskip(library, reason=f"{library} is not installed")
    with no_blocking_in_the_background():
        if loop == "anyio-trio":
            return anyio.run(function, *args, backend="trio")
        return module.run(function, *args) if loop == "trio" else module.run(function(*args))


def on_loops(*names):
    """Makes an async test, written with anyio, into one plain test for each loop."""

    def decorate(test):
        @functools.wraps(test)
        def run(*, loop, **fixtures):
            run_on(loop, functools.partial(test, **fixtures))

        loop = inspect.Parameter("loop", inspect.Parameter.KEYWORD_ONLY)
        run.__signature__ = inspect.Signature([*inspect.signature(test).parameters.values(), loop])
        return pytest.mark.parametrize("loop", names)(run)

    return decorate


on_every_loop = on_loops("asyncio", "uvloop", "trio")


def running_loop():
    """Something that is the same object throughout one asyncio loop or one `trio.run`."""
    return anyio.lowlevel.current_token().native_token


def all_tasks():
    """The caller's tasks. Under trio, also those of the asyncio loop that stands in for it."""
    if loops.running_loop() is not None:
        return asyncio.all_tasks()
    its_own = ("Bridge._end_with_trio", "Bridge._stand_in")
    tasks = {task.id for task in anyio.get_running_tasks() if not task.name.endswith(its_own)}
    for loop in list(loops.bridges):
        tasks |= {t for t in asyncio.all_tasks(loop) if t.get_coro().__qualname__ not in its_own}
    return tasks
