"""Timing contenders in turn, so that the machine's noise falls on all alike."""

import contextlib
import functools
import gc
import statistics
import time
import warnings
from collections.abc import Callable, Mapping
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from typing import NamedTuple


class Row(NamedTuple):
    work: str
    figures: str
    result: float
    target: float | None = None
    at_most: bool = False
    spread: tuple[float, float] | None = None

    def __str__(self) -> str:
        spread = f" ({self.spread[0]:.2f} to {self.spread[1]:.2f})" if self.spread else ""
        return f"| {self.work} | {self.figures} | {self.result:.3g}{spread} | {self._verdict()} |"

    def _verdict(self) -> str:
        if self.target is None:
            return " | "
        met = self.result <= self.target if self.at_most else self.result >= self.target
        return f"{'<=' if self.at_most else '>='} {self.target:g} | {'met' if met else 'MISSED'}"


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


def alternate(contenders: Mapping[str, Callable[[], float]], rounds: int) -> dict[str, list[float]]:
    """Each contender's seconds in each round, after one round to warm up."""
    seconds: dict[str, list[float]] = {name: [] for name in contenders}
    for round_number in range(rounds + 1):
        for name in list(contenders)[:: -1 if round_number % 2 else 1]:
            gc.collect()
            taken = contenders[name]()
            if round_number:
                seconds[name].append(taken)
    return seconds


def alternate_in_processes(
    contenders: Mapping[str, Callable[[], float]], rounds: int
) -> dict[str, list[float]]:
    """As `alternate`, with a process each. A peer that forks would make all others' memory
    copy-on-write, and one that starts thread pools would leave them spinning."""
    with contextlib.ExitStack() as stack:
        remote = {}
        for name, contender in contenders.items():
            process = stack.enter_context(ProcessPoolExecutor(1, get_context("spawn"), _quieten))
            remote[name] = lambda process=process, work=contender: process.submit(work).result()
        return alternate(remote, rounds)


def _quieten() -> None:
    warnings.filterwarnings("ignore", "This DataLoader will create")  # more workers than cores


def best(seconds: Mapping[str, list[float]], prefix: str) -> str:
    """The fastest of a peer's settings."""
    names = [name for name in seconds if name.startswith(prefix)]
    return min(names, key=lambda name: statistics.median(seconds[name]))


def ratio_row(
    work: str,
    seconds: Mapping[str, list[float]],
    peer: str,
    target: float | None = None,
    *,
    samples: int | None = None,
    at_most: bool = False,
) -> Row:
    """The median over rounds of our speed against the peer's or, `at_most`, of our time."""
    pairs = zip(seconds["aioloader"], seconds[peer], strict=True)
    ratios = [ours / theirs if at_most else theirs / ours for ours, theirs in pairs]

    def figure(name: str) -> str:
        median = statistics.median(seconds[name])
        return f"{name}: " + (f"{samples / median:,.0f}/s" if samples else f"{median * 1e3:.1f} ms")

    figures = f"{figure('aioloader')}; {figure(peer)}"
    return Row(
        work, figures, statistics.median(ratios), target, at_most, (min(ratios), max(ratios))
    )
