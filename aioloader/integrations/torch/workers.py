"""The worker processes of torch's loader, as the parent sees them."""

import contextlib
import itertools
import os
import socket
import threading
import time
import weakref
from collections.abc import Callable, Sequence
from multiprocessing.connection import Connection, wait
from typing import Any

from aioloader.integrations.torch.child import Begin, Setup, serve
from aioloader.integrations.torch.fetching import Outcome, Policy, Task
from aioloader.integrations.torch.generators import Globals
from aioloader.runtime import activity
from aioloader.runtime.processes.worker import how_it_died

_EXIT_SECONDS = 5.0


class Replies:
    """What has arrived for the latest iteration. It keeps no worker alive."""

    def __init__(self) -> None:
        self.iteration = 0
        self.outcomes: dict[int, Outcome] = {}
        self.notify: Callable[[], None] = lambda: None
        self.error: Exception | None = None
        """No more will arrive."""
        self.closing = False


class Workers:
    """They start at once, and end with `close` or when this is dropped."""

    def __init__(self, context: Any, setup: Setup) -> None:
        self.replies = Replies()
        self._iterations, self._forks = itertools.count(1), activity.forks
        processes: dict[Connection, Any] = {}
        receiver = threading.Thread(
            target=_receive, args=(processes, self.replies), name="aioloader-replies", daemon=True
        )
        self.close = weakref.finalize(self, _close, processes, receiver, self.replies, os.getpid())
        try:
            for worker in range(setup.num_workers):
                ours, theirs = context.Pipe()
                with theirs:
                    process = context.Process(target=serve, args=(theirs, worker, setup))
                    process.daemon = True
                    process.start()
                processes[ours] = process
        except BaseException:
            self.close()
            raise
        self._connections = list(processes)
        receiver.start()

    @property
    def usable(self) -> bool:
        return self.close.alive and self.replies.error is None and self._forks == activity.forks

    def begin(
        self, policy: Policy, generators: Sequence[Globals | None], mixed_in: int | None
    ) -> None:
        replies = self.replies
        replies.iteration, replies.outcomes = next(self._iterations), {}
        for worker, states in enumerate(generators):
            self.send(worker, Begin(replies.iteration, policy, states, mixed_in))

    def _shutdown_workers(self) -> None:
        """Scripts call this on `loader._iterator`, as torch has no public way to end them."""
        self.close()

    def send(self, worker: int, message: Begin | Task) -> None:
        with contextlib.suppress(OSError):  # the receiver reports its death
            self._connections[worker].send(message)


def _receive(processes: dict[Connection, Any], replies: Replies) -> None:
    watched: dict[Any, Any] = {**processes, **{one.sentinel: one for one in processes.values()}}
    while not replies.closing and replies.error is None:
        for ready in wait(list(watched)):
            activity.begin_job()  # a fork must not copy the locks that unpickling takes
            try:
                if not isinstance(ready, Connection):
                    raise EOFError
                _file(ready.recv(), replies)
            except Exception as error:
                replies.error = replies.error or _explained(error, watched[ready], replies)
            finally:
                activity.end_job()
            replies.notify()


def _file(reply: tuple[int, int, Outcome], replies: Replies) -> None:
    outcomes, (iteration, number, outcome) = replies.outcomes, reply
    if iteration == replies.iteration:
        outcomes[number] = outcome


def _explained(error: Exception, process: Any, replies: Replies) -> Exception:
    if replies.closing:
        return RuntimeError("the loader was closed")
    process.join(1.0)
    if (code := process.exitcode) is None:
        error.add_note("A batch could not be received from its worker process.")
        return error
    return RuntimeError(
        f"DataLoader worker (pid(s) {process.pid}) exited unexpectedly: it died {how_it_died(code)}"
    )


def _close(
    processes: dict[Connection, Any], receiver: threading.Thread, replies: Replies, owner: int
) -> None:
    """Each worker may finish the batch that it is on, which may be writing a file."""
    if os.getpid() != owner:  # a fork, which has copied the finalizer
        return
    replies.closing = True
    for connection in processes:
        if os.name == "posix":  # closing would not do, since later forks hold copies
            with socket.socket(fileno=os.dup(connection.fileno())) as end:
                end.shutdown(socket.SHUT_RDWR)
        else:
            connection.close()
    deadline = time.monotonic() + _EXIT_SECONDS
    for process in processes.values():
        process.join(max(0.0, deadline - time.monotonic()))
        process.kill()
        process.join(_EXIT_SECONDS)
    if receiver.is_alive() and receiver is not threading.current_thread():
        receiver.join(_EXIT_SECONDS)
    replies.outcomes = {}
    for connection, process in () if receiver.is_alive() else processes.items():
        connection.close()
        with contextlib.suppress(ValueError):  # it is stuck in the kernel
            process.close()
