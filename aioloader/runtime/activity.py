"""Which of our threads are in the middle of a job, so that a fork or the exit can wait for them.

A fork copies the locks that other threads hold, those of half-done imports too, but not the threads
that would release them. An exit unloads the libraries that a decoding thread is still running.
"""

import contextlib
import os
import threading
import time
from collections.abc import Callable, Iterator

_STUCK_SECONDS = 0.5
_POLL_SECONDS = 0.002  # no event says that a thread has stopped computing
_COMPUTING_SHARE = 0.05
_LONGEST_WAIT_SECONDS = 30.0

forks = 0
"""How many forks lie between the first process and this one. Cheaper to read than a pid."""

_busy: set[int] = set()
_no_fork_pending = threading.Event()
_no_fork_pending.set()
_forking = threading.Lock()
_loop_pausers: list[Callable[[Callable[[], None]], int | None]] = []


def begin_job() -> None:
    """Mark this thread as busy, once any pending fork is over."""
    thread = threading.get_ident()
    _busy.add(thread)
    while not _no_fork_pending.is_set():
        _busy.discard(thread)
        _no_fork_pending.wait()
        _busy.add(thread)


def end_job() -> None:
    _busy.discard(threading.get_ident())


@contextlib.contextmanager
def resting() -> Iterator[None]:
    """For a wait within a job that only the consumer can end, which may be the one who forks."""
    in_job = threading.get_ident() in _busy
    end_job()
    try:
        yield
    finally:
        if in_job:
            begin_job()


def wait_while_computing(unfinished: Callable[[], object]) -> None:
    """Wait for other threads' work, unless it is stuck, which shows as half a second without CPU.

    The whole process is measured, since Arrow and numexpr compute on threads of their own.
    """
    deadline = time.monotonic() + _LONGEST_WAIT_SECONDS
    while unfinished() and time.monotonic() < deadline:
        before, judged_at = _others_cpu_seconds(), time.monotonic() + _STUCK_SECONDS
        while unfinished() and time.monotonic() < judged_at:
            time.sleep(_POLL_SECONDS)
        if _others_cpu_seconds() - before < _COMPUTING_SHARE * _STUCK_SECONDS:
            return


def _others_cpu_seconds() -> float:
    return time.process_time() - time.thread_time()


def pause_at_fork(call_on_loop: Callable[[Callable[[], None]], int | None]) -> None:
    """Register an event loop. The function schedules a call on it, and gives its thread's id."""
    _loop_pausers.append(call_on_loop)


def after_fork(reset: Callable[[], None]) -> None:
    """Have `reset` called in each forked child."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=reset)


def refuse_if_forked(forks_at_start: int) -> None:
    if forks != forks_at_start:
        raise RuntimeError(
            "this iteration began before the process was forked, and its threads stayed with the "
            "parent. Start a new one in the child"
        )


def _pause() -> None:
    me = threading.get_ident()
    with resting():  # a user's transform may fork, on two workers at once
        _forking.acquire()
    _no_fork_pending.clear()
    wait_while_computing(lambda: _busy - {me})
    _busy.intersection_update({me})  # what is stuck delays one fork, and not each

    # Only now, since jobs wait for the loops to read their files.
    paused: set[int] = set()

    def pause_loop() -> None:
        paused.add(threading.get_ident())
        _no_fork_pending.wait()

    running = {call_on_loop(pause_loop) for call_on_loop in _loop_pausers} - {me, None}
    wait_while_computing(lambda: running - paused)


def _resume() -> None:
    _no_fork_pending.set()
    with contextlib.suppress(RuntimeError):  # Ctrl-C came before it was acquired
        _forking.release()


def _start_afresh() -> None:
    global forks, _no_fork_pending, _forking
    forks += 1
    _busy.clear()
    _no_fork_pending, _forking = threading.Event(), threading.Lock()
    _no_fork_pending.set()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_pause, after_in_parent=_resume, after_in_child=_start_afresh)
