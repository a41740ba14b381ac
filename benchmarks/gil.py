"""The CPU time for which a photo holds the GIL, and so the most that one process can load."""

import ctypes
import hashlib
import os
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import cache, partial
from pathlib import Path
from unittest import mock

import aioloader as al
from benchmarks import recipes
from benchmarks.harness import Row, Timed, alternate_in_processes
from benchmarks.photos import COPIES, repeat_by_links, time_an_epoch


@cache
def _clock(library: str) -> Callable[[], int]:
    without_gil, with_gil = ctypes.CDLL(library), ctypes.PyDLL(library)
    learn_drop, learn_take = without_gil.learn_drop, with_gil.learn_take
    learn_drop()
    learn_take()
    without_gil.nanoseconds_held.restype = ctypes.c_longlong
    return without_gil.nanoseconds_held


def _measure(library: str, work: Callable[[], object]) -> Timed:
    """Seconds of CPU time with the GIL held, and in all."""
    clock = _clock(library)
    held, cpu = clock(), time.process_time()
    work()
    return Timed((clock() - held) / 1e9, time.process_time() - cpu)


def _check_clock(library: str) -> None:
    """Pure Python holds the GIL throughout, and hashing hardly at all."""
    python = _measure(library, lambda: sum(range(3_000_000)))
    hashing = _measure(library, partial(hashlib.pbkdf2_hmac, "sha256", b"", b"", 100_000))
    assert 0.95 < python.seconds / python.cpu_seconds < 1.05, python
    assert hashing.seconds / hashing.cpu_seconds < 0.05, hashing


def _epoch(library: str, samples: int, folder: Path) -> Timed:
    _check_clock(library)
    return _measure(library, partial(time_an_epoch, samples, recipes.ours, folder))


def time_a_photo(folder: Path, rounds: int) -> Iterator[Row]:
    """It needs Linux and a C compiler. `OTHER_CHECKOUT` may name a checkout to compare with."""
    other = os.environ.get("OTHER_CHECKOUT")
    names, samples = (
        ["aioloader", *["the other"] * bool(other)],
        COPIES * len(al.ImageFolder(folder)),
    )
    with tempfile.TemporaryDirectory() as build, tempfile.TemporaryDirectory() as scratch:
        source, library = Path(__file__).with_name("gil_clock.c"), f"{build}/gil_clock.so"
        subprocess.run(["cc", "-O2", "-shared", "-fPIC", source, "-o", library, "-ldl"], check=True)
        epoch = partial(_epoch, library, samples, repeat_by_links(folder, Path(scratch), samples))
        with mock.patch.dict(os.environ, LD_PRELOAD=library):
            held = alternate_in_processes(dict.fromkeys(names, epoch), rounds, {"the other": other})
    for name, seconds in held.items():
        each = [taken / samples * 1e6 for taken in seconds]
        gil, cpu = statistics.median(each), statistics.median(seconds.cpu_seconds) / samples * 1e6
        figures = f"{gil / cpu:.1%} of {cpu:,.0f} us of CPU: "
        figures += f"at most {1e6 / gil:,.0f} photos/s, or {cpu / gil:.1f} cores"
        yield Row(f"{name}: us a photo with the GIL held", figures, gil, (min(each), max(each)))
    if other:
        ratios = [ours / theirs for ours, theirs in zip(*held.values(), strict=True)]
        spread = min(ratios), max(ratios)
        yield Row("GIL time, against the other's", "", statistics.median(ratios), spread)
