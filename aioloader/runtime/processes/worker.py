"""One worker process, as the thread that has borrowed it sees it.

`multiprocessing` would import the user's script again, and its pools can't say which task a dead
worker was on. So this starts a bare interpreter, and sends it functions by cloudpickle.
"""

import contextlib
import math
import os
import signal
import subprocess
import sys
import time
import weakref
from collections.abc import Callable
from multiprocessing.connection import Pipe

from aioloader.runtime.processes.child import Code, Reply, Request
from aioloader.runtime.processes.exchange import NO_CALL, Exchange, new_descriptor

PATIENCE_SECONDS = 0.25

_START = (
    "import sys; sys.path[:] = sys.argv[3:]; "
    "from aioloader.runtime.processes.child import serve; serve(*map(int, sys.argv[1:3]))"
)
# Each worker has one core's worth of the machine.
_THREAD_COUNTS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "NUMEXPR_NUM_THREADS")


class WorkerDied(RuntimeError):
    """Users meet it as the cause of a `SampleError`."""

    call = NO_CALL
    """Its place in the request."""


class TimedOut(Exception):
    """Not a `TimeoutError`, which is an `OSError` and would pass for a broken connection."""


class Abandoned(Exception):
    """Nobody waits for the results any more."""


class Worker:
    def __init__(self) -> None:
        self._connection, theirs = Pipe()
        self.exchange = Exchange(new_descriptor())
        self._known: frozenset[bytes] = frozenset()
        descriptors = theirs.fileno(), self.exchange.descriptor
        self._free_memory = weakref.finalize(self, os.close, self.exchange.descriptor)
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-c", _START, *map(str, (*descriptors, *sys.path))],
                stdin=subprocess.PIPE,
                pass_fds=descriptors,
                env=dict.fromkeys(_THREAD_COUNTS, "1") | os.environ,
                start_new_session=True,  # so that Ctrl-C gives one traceback
            )
        self.kill = weakref.finalize(self, _kill, self._process, os.getpid())
        """From any thread."""

    def close(self) -> None:
        """Only for whoever holds the worker, since its descriptors' numbers will be reused."""
        self.kill()
        self._connection.close()
        self._free_memory()

    @property
    def alive(self) -> bool:
        return self._process.poll() is None

    def run(
        self,
        digest: bytes,
        code: Code,
        kept: frozenset[bytes],
        calls: list[memoryview],
        abandoned: Callable[[], bool],
        timeout: float | None,
    ) -> Reply:
        self.exchange.progress = NO_CALL
        needed = None if digest in self._known else code
        request = Request(digest, needed, kept, self.exchange.put(calls))
        with contextlib.suppress(EOFError, OSError):
            self._connection.send(request)
            reply = self._receive(abandoned, timeout)
            self._known = self._known & kept | (set() if reply.unloadable else {digest})
            return reply
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(4 * PATIENCE_SECONDS)  # for its own exit code
        self.kill()
        death = WorkerDied(f"the worker process died {how_it_died(self._process.returncode)}")
        death.call = self.exchange.progress
        raise death

    def _receive(self, abandoned: Callable[[], bool], timeout: float | None) -> Reply:
        """The reply wakes it at once. The checks between are for what has no event."""
        patience, began = min(PATIENCE_SECONDS, (timeout or math.inf) / 4), time.monotonic()
        while not self._connection.poll(patience):
            if abandoned():
                self.kill()
                raise Abandoned
            if timeout is None or self.exchange.progress == NO_CALL:
                began = time.monotonic()
            elif time.monotonic() - began > timeout:
                self.kill()
                raise TimedOut
            if not self.alive:  # a process that it started may hold the connection open
                raise EOFError
        reply: Reply = self._connection.recv()
        return reply


def _kill(process: "subprocess.Popen[bytes]", owner: int) -> None:
    if os.getpid() != owner:  # a fork of the user's, which has copied the finalizer
        return
    if process.poll() is None:
        with contextlib.suppress(OSError):
            os.killpg(process.pid, signal.SIGKILL)  # with whatever a transform started
    with contextlib.suppress(subprocess.TimeoutExpired):
        process.wait(4 * PATIENCE_SECONDS)
    assert process.stdin is not None
    process.stdin.close()


def how_it_died(code: int | None) -> str:
    if code is None or code >= 0:
        return f"with exit code {code}"
    hint = ", which is often the kernel's answer to too little memory" * (-code == signal.SIGKILL)
    return f"of signal {-code} ({signal.strsignal(-code)}){hint}"
