"""What Python itself costs: sharing the GIL with a consumer and between cores, and importing."""

import os
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import aioloader as al
from benchmarks import recipes
from benchmarks.harness import Row, alternate, alternate_in_processes, contender, ratio_row

_COPIES = 4


def _loader(folder: Path, copies: int = _COPIES, **options) -> al.DataLoader:
    photos = al.concat([recipes.ours(folder).dataset] * copies)
    return al.DataLoader(photos, recipes.BATCH, shuffle=True, **options)


def _spin(seconds: float) -> None:
    deadline = time.perf_counter() + seconds
    while time.perf_counter() < deadline:
        pass


def busy_consumer(folder: Path, rounds: int) -> Iterator[Row]:
    loader = _loader(folder)

    def epoch(spin: float, sleep: float) -> float:
        started = time.perf_counter()
        for _ in loader:
            _spin(spin)
            time.sleep(sleep)
        return time.perf_counter() - started

    def epoch_with_python_for_half_of_it() -> float:
        """Each step spins for as long as it waited, so it holds the GIL half of all the time."""
        started = waiting_since = time.perf_counter()
        for _ in loader:
            _spin(time.perf_counter() - waiting_since)
            waiting_since = time.perf_counter()
        return time.perf_counter() - started

    step = min(epoch(0, 0) for _ in range(3)) / len(loader)
    contenders = {
        "half": partial(epoch, step / 2, step / 2),
        "a sleeping step": partial(epoch, 0, step),
        "all": epoch_with_python_for_half_of_it,
        "no step": partial(epoch, 0, 0),
    }
    seconds = alternate(contenders, rounds)
    for work, ours, peer in (
        ("photos beside a step as long as a load, half of it in Python", "half", "a sleeping step"),
        ("photos beside a loop that is in Python for half of the epoch", "all", "no step"),
    ):
        pair = {"aioloader": seconds[ours], peer: seconds[peer]}
        yield ratio_row(work, pair, peer, samples=loader.dataset_size)


def _on_cores(count: int, folder: Path, copies: int) -> al.DataLoader:
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:count])
    return _loader(folder, copies)


def cores(folder: Path, rounds: int) -> Iterator[Row]:
    """On 1, 2, 4 and so on of the cores, up to all that there are."""
    most = len(os.sched_getaffinity(0))
    counts, copies = sorted({most, *(2**n for n in range(most.bit_length()))}), max(_COPIES, most)
    contenders = {str(n): contender(_on_cores, n, folder, copies) for n in counts}
    seconds, samples = (
        alternate_in_processes(contenders, rounds),
        copies * len(al.ImageFolder(folder)),
    )
    for count in counts[1:]:
        pair = {"aioloader": seconds[str(count)], "one core": seconds["1"]}
        yield ratio_row(f"photos on {count} cores", pair, "one core", samples=samples)


def _seconds_to_run(statement: str) -> float:
    timed = f"import time; t = time.perf_counter(); {statement}; print(time.perf_counter() - t)"
    compiled = {name: value for name, value in os.environ.items() if "BYTECODE" not in name}
    return float(subprocess.check_output([sys.executable, "-c", timed], env=compiled))


def importing(rounds: int) -> Iterator[Row]:
    statements = [
        "import numpy",
        "import aioloader",
        "from aioloader import Compose, DataLoader, ImageFolder, Resize",
        "from aioloader import *",
    ]
    seconds = alternate({one: partial(_seconds_to_run, one) for one in statements}, 3 * rounds)
    numpy = seconds.pop("import numpy")
    for statement, taken in seconds.items():
        more = [ours - theirs for ours, theirs in zip(taken, numpy, strict=True)]
        figures = f"{statistics.median(taken):.3f} s; NumPy {statistics.median(numpy):.3f} s"
        work, spread = f"`{statement}`, in seconds beyond NumPy", (min(more), max(more))
        yield Row(work, figures, statistics.median(more), spread)
