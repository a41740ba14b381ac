"""Timing contenders in turn, so that the machine's noise falls on all alike."""

import contextlib
import functools
import gc
import os
import statistics
import sys
import time
import warnings
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ProcessPoolExecutor, wait
from multiprocessing import get_context
from typing import Any, NamedTuple

import psutil

PEERS: list[str] = []
"""The peers that the command line names, as `torch` or `torch, 2 workers`. Empty for all."""


class Row(NamedTuple):
    work: str
    figures: str
    result: float
    spread: tuple[float, float] | None = None

    def __str__(self) -> str:
        spread = f" ({self.spread[0]:.2f} to {self.spread[1]:.2f})" if self.spread else ""
        return f"| {self.work} | {self.figures} | {self.result:.3g}{spread} |"


def timed(work: Callable[[], object]) -> Callable[[], float]:
    def measure() -> float:
        started = time.perf_counter()
        work()
        return time.perf_counter() - started

    return measure


@functools.cache
def _once(make, *arguments):
    """Kept in the contender's process, as a training script keeps its loader between epochs."""
    return make(*arguments)


def _epoch(make, *arguments, fresh=False) -> float:
    started = time.perf_counter()
    for _ in make(*arguments) if fresh else _once(make, *arguments):
        pass
    return time.perf_counter() - started


def contender(make, *arguments, fresh=False):
    """Times an epoch of `make(*arguments)`. With `fresh`, making it is counted each time."""
    return functools.partial(_epoch, make, *arguments, fresh=fresh)


class Rounds(list[float]):
    """A contender's seconds in each round, with what else it cost."""

    def __init__(self) -> None:
        self.cpu_seconds: list[float] = []
        self.peak_bytes: int | None = None


class Timed(NamedTuple):
    """For a contender that does more than is timed, and so must say what CPU time counts."""

    seconds: float
    cpu_seconds: float


def _tree(process: psutil.Process) -> list[psutil.Process]:
    return [process, *process.children(recursive=True)]


def tree_cpu_seconds(process: psutil.Process) -> float:
    return sum(sum(member.cpu_times()[:4]) for member in _tree(process))


def tree_bytes(process: psutil.Process) -> int:
    """Proportional, so that pages which processes share count once."""
    total = 0
    with contextlib.suppress(psutil.Error):
        for member in _tree(process):
            total += member.memory_full_info().pss
    return total


def _with_cpu(work: Callable[[], float | Timed]) -> Timed:
    before, taken = tree_cpu_seconds(psutil.Process()), work()
    if isinstance(taken, Timed):
        return taken
    return Timed(taken, tree_cpu_seconds(psutil.Process()) - before)


def alternate(contenders: Mapping[str, Callable[[], Any]], rounds: int) -> dict[str, Rounds]:
    """Each contender's seconds in each round, after one round to warm up."""
    seconds = {name: Rounds() for name in contenders}
    for round_number in range(rounds + 1):
        for name in list(contenders)[:: -1 if round_number % 2 else 1]:
            gc.collect()
            taken = contenders[name]()
            if round_number and isinstance(taken, Timed):
                seconds[name].append(taken.seconds)
                seconds[name].cpu_seconds.append(taken.cpu_seconds)
            elif round_number:
                seconds[name].append(taken)
    return seconds


def alternate_in_processes(
    contenders: Mapping[str, Callable[[], Any]],
    rounds: int,
    checkouts: Mapping[str, str] | None = None,
) -> dict[str, Rounds]:
    """As `alternate`, with a process each. A peer that forks would make all others' memory
    copy-on-write, and one that starts thread pools would leave them spinning.

    `checkouts` names, for some contenders, the folder from which they import aioloader.
    """
    checkouts, spawn = checkouts or {}, get_context("spawn")
    with contextlib.ExitStack() as stack:
        pools = {
            name: stack.enter_context(ProcessPoolExecutor(1, spawn, _start, [checkouts.get(name)]))
            for name in contenders
        }
        # Reading memory maps is slow, so the warm-up is watched in place of a timed round.
        peaks: dict[str, int] = {}

        def run(name: str) -> Timed:
            process = psutil.Process(pools[name].submit(os.getpid).result())
            running, watched = pools[name].submit(_with_cpu, contenders[name]), name not in peaks
            while watched:
                watched = bool(wait([running], 0.1).not_done)
                peaks[name] = max(peaks.get(name, 0), tree_bytes(process))
            return running.result()

        seconds = alternate({name: functools.partial(run, name) for name in contenders}, rounds)
    for name, peak in peaks.items():
        seconds[name].peak_bytes = peak
    return seconds


def _start(checkout: str | None) -> None:
    if checkout is not None:
        sys.path.insert(0, checkout)
        assert __import__("aioloader").__file__.startswith(os.path.abspath(checkout))
    warnings.filterwarnings("ignore", "This DataLoader will create")  # more workers than cores


def best(seconds: Mapping[str, list[float]], prefix: str) -> str:
    """The fastest of a peer's settings."""
    names = [name for name in seconds if name.startswith(prefix)]
    return min(names, key=lambda name: statistics.median(seconds[name]))


def chosen(contenders: Mapping[str, Any]) -> dict[str, Any]:
    """Our own contenders, and the peers in `PEERS`."""
    wanted = {"aioloader", *PEERS}
    return {
        name: work
        for name, work in contenders.items()
        if not PEERS or wanted & {name, _library(name)}
    }


def _library(name: str) -> str:
    return name.partition(",")[0]


def best_of_each(seconds: Mapping[str, list[float]]) -> Iterable[str]:
    """Each peer's fastest setting. A contender's name is its library, a comma and its setting."""
    for library in dict.fromkeys(map(_library, seconds)):
        if library != "aioloader":
            yield best({n: s for n, s in seconds.items() if _library(n) == library}, library)


def ratio_row(
    work: str,
    seconds: Mapping[str, list[float]],
    peer: str,
    *,
    ours: str = "aioloader",
    samples: int | None = None,
    of_time: bool = False,
) -> Row:
    """The median over rounds of our speed against the peer's or, with `of_time`, of our time."""
    pairs = zip(seconds[ours], seconds[peer], strict=True)
    ratios = [own / theirs if of_time else theirs / own for own, theirs in pairs]

    def figure(name: str) -> str:
        rounds, median = seconds[name], statistics.median(seconds[name])
        parts = [f"{samples / median:,.0f}/s" if samples else f"{median * 1e3:.4g} ms"]
        if samples and getattr(rounds, "cpu_seconds", None):
            parts.append(f"{statistics.median(rounds.cpu_seconds) / samples * 1e3:.3g} ms of CPU")
        if samples and getattr(rounds, "peak_bytes", None):
            parts.append(f"{rounds.peak_bytes / 2**20:,.0f} MiB")
        return f"{name}: {', '.join(parts)}"

    figures = f"{figure(ours)}; {figure(peer)}"
    return Row(work, figures, statistics.median(ratios), (min(ratios), max(ratios)))
