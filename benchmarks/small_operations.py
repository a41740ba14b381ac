"""A torch step of many small operations, beside loaders that are paced to the same rate.

Each operation drops the GIL and takes it again, so this step suffers most from a loader's threads.
"""

import itertools
import os
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

import psutil

from benchmarks import recipes
from benchmarks.harness import Row, alternate_in_processes, best, ratio_row, tree_cpu_seconds
from benchmarks.photos import repeat_by_links

_CORES = len(os.sched_getaffinity(0))
_LAYERS = 100  # of three operations each
_BATCHES = 10  # in a round
_LOAD = 0.7  # the pace, as a share of what torch can load on the cores that the step leaves


class _Paced(NamedTuple):
    step_seconds: float
    rate: float
    cpu_seconds_behind: float
    """What the loader used after the round. Its read-ahead would hide that it had not kept up."""


@cache
def _step() -> Callable[[], None]:
    import torch

    torch.set_num_threads(1)
    inputs, weights, bias = torch.randn(16, 32), torch.randn(32, 32) / 6, torch.randn(32)

    def step() -> None:
        values = inputs
        for _ in range(_LAYERS):
            values = torch.tanh(values @ weights + bias)

    return step


def _step_times(seconds: float) -> list[float]:
    """The time of each step, when steps follow one another for about this long."""
    step, marks = _step(), [time.perf_counter()]
    while len(marks) == 1 or marks[-1] < marks[0] + seconds:
        step()
        marks.append(time.perf_counter())
    return [end - start for start, end in itertools.pairwise(marks)]


def _settle() -> float:
    """Waits until the loader has read ahead all that it will, and gives the CPU time it took."""
    used = [tree_cpu_seconds(psutil.Process())]
    while len(used) == 1 or used[-1] - used[-2] > 0.05:
        time.sleep(0.25)
        used.append(tree_cpu_seconds(psutil.Process()))
    return used[-1] - used[0]


@cache
def _batches(make_loader, *arguments) -> Iterator:
    _step()
    batches = iter(make_loader(*arguments))
    next(batches)
    _settle()
    return batches


def _beside(rate: float, make_loader, *arguments) -> _Paced:
    """Steps run without a pause, and a batch is taken between two of them whenever one is due."""
    batches, steps, started = _batches(make_loader, *arguments), [], time.perf_counter()
    for number in range(1, _BATCHES + 1):
        next(batches)
        steps += _step_times(started + number * recipes.BATCH / rate - time.perf_counter())
    reached = _BATCHES * recipes.BATCH / (time.perf_counter() - started)
    return _Paced(statistics.mean(steps), reached, _settle())


def _alone() -> _Paced:
    return _Paced(statistics.mean(_step_times(1)), 0, 0)


def _torch_seconds_a_photo(folder: Path) -> float:
    _step()
    batches, started = iter(recipes.torch_classic(folder, 0)), time.process_time()
    photos = sum(len(images) for images, _ in itertools.islice(batches, 3))
    return (time.process_time() - started) / photos


def beside_a_loader(folder: Path, rounds: int) -> Iterator[Row]:
    spare = max(_CORES - 1, 1)
    with tempfile.TemporaryDirectory() as scratch:
        # One epoch lasts for all rounds, and its end is never within a loader's read-ahead.
        samples = ((rounds + 1) * _BATCHES + 32 + 4 * _CORES) * recipes.BATCH
        linked = repeat_by_links(folder, Path(scratch), samples)
        cost = alternate_in_processes({"torch": partial(_torch_seconds_a_photo, linked)}, 1)
        rate = _LOAD * spare / cost["torch"][0]
        contenders = {"aioloader": partial(_beside, rate, recipes.ours, linked), "alone": _alone}
        for count in (spare, spare + 1):
            name = f"torch, {count} workers"
            contenders[name] = partial(_beside, rate, recipes.torch_classic, linked, count)
        runs = alternate_in_processes(contenders, rounds)
    seconds = {name: [run.step_seconds for run in paced] for name, paced in runs.items()}
    peer, work = best(seconds, "torch"), f"time of {3 * _LAYERS} operations, at {rate:.0f} photos/s"
    for ours, theirs in (("aioloader", peer), ("aioloader", "alone"), (peer, "alone")):
        yield ratio_row(work, seconds, theirs, ours=ours, of_time=True)
    for name in ("aioloader", peer):
        _, reached, behind = map(statistics.median, zip(*runs[name], strict=True))
        figures = f"{reached:.0f}/s, with {behind:.2f} s of CPU left to do"
        yield Row(f"{name}: share of the pace that it held", figures, reached / rate)
