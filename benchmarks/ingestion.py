"""Lists of URLs to shards, as whole commands: start-up counts, and so does every child process."""

import contextlib
import os
import statistics
import subprocess
import sys
import tarfile
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

import psutil

from benchmarks.harness import Row, alternate, best, chosen, ratio_row, tree_bytes
from benchmarks.server import Conditions, serving

_CORES = len(os.sched_getaffinity(0))
_URLS, _SIZE, _QUALITY = 3000, 256, 95


class _Cost(NamedTuple):
    seconds: float
    cpu_seconds: float
    peak_bytes: int


def _run(command: list, enough: Callable[[], bool] = lambda: False) -> _Cost:
    environment = os.environ | {"NO_ALBUMENTATIONS_UPDATE": "1", "WANDB_MODE": "disabled"}
    silence = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    before, started, peak = os.times(), time.perf_counter(), 0
    with psutil.Popen(list(map(str, command)), env=environment, **silence) as process:
        while not enough():
            with contextlib.suppress(psutil.TimeoutExpired):
                assert process.wait(0.25) == 0, command
                break
            peak = max(peak, tree_bytes(process))
        else:
            process.kill()
    seconds, after = time.perf_counter() - started, os.times()
    return _Cost(seconds, sum(after[2:4]) - sum(before[2:4]), peak)


def _ours(urls: Path, output: str) -> list:
    options = ["--size", _SIZE, "--quality", _QUALITY, "--allow-private"]
    return [sys.executable, "-m", "aioloader", "ingest", urls, output, *options]


def _img2dataset(processes: int, threads: int, urls: Path, output: str) -> list:
    options = {"url_list": urls, "output_folder": output, "output_format": "webdataset"}
    options |= {"image_size": _SIZE, "resize_mode": "keep_ratio", "resize_only_if_bigger": True}
    options |= {"encode_quality": _QUALITY, "processes_count": processes, "thread_count": threads}
    options |= {"number_sample_per_shard": _URLS // processes}  # a process works on one shard
    return [os.environ["IMG2DATASET"], *(f"--{name}={value}" for name, value in options.items())]


def _photos_in(folder: str) -> int:
    count = 0
    for path in Path(folder).glob("*.tar"):
        with tarfile.open(path) as shard:
            count += sum(name.endswith(".jpg") for name in shard.getnames())
    return count


def against_img2dataset(folder: Path, rounds: int) -> Iterator[Row]:
    """It needs an environment of its own, so `IMG2DATASET` names its command."""
    if "IMG2DATASET" not in os.environ:
        print("skipped: set IMG2DATASET to the img2dataset command", file=sys.stderr)
        return
    commands = {"aioloader": _ours}
    for processes, threads in ((_CORES, 16), (_CORES, 32), (_CORES, 64), (_CORES + 1, 32)):
        name = f"img2dataset, {processes} x {threads} threads"
        commands[name] = partial(_img2dataset, processes, threads)
    if len(commands := chosen(commands)) == 1:
        print("skipped: no --peer is img2dataset", file=sys.stderr)
        return
    costs: dict[str, list[_Cost]] = {name: [] for name in commands}

    def measure(name: str) -> float:
        with tempfile.TemporaryDirectory() as output:
            costs[name].append(_run(commands[name](Path(listed.name), output)))
            assert _photos_in(output) == _URLS
        return costs[name][-1].seconds

    with (
        serving(sorted(folder.glob("*/*")), _URLS, Conditions()) as (urls, _),
        tempfile.NamedTemporaryFile("w", suffix=".txt") as listed,
    ):
        print(*urls, sep="\n", file=listed, flush=True)
        seconds = alternate({name: partial(measure, name) for name in commands}, rounds)
    peer = best(seconds, "img2dataset")
    yield ratio_row("photo URLs to 256 px shards", seconds, peer, samples=_URLS)
    ours, theirs = (
        _Cost(*map(statistics.median, zip(*costs[name], strict=True)))
        for name in ("aioloader", peer)
    )
    figures = f"{ours.peak_bytes / 2**20:.0f} MiB; {theirs.peak_bytes / 2**20:.0f} MiB"
    yield Row("its peak memory", figures, ours.peak_bytes / theirs.peak_bytes)
    figures = f"{ours.cpu_seconds / _URLS * 1e3:.2f} ms; {theirs.cpu_seconds / _URLS * 1e3:.2f} ms"
    yield Row("its CPU time a URL", figures, ours.cpu_seconds / theirs.cpu_seconds)


def long_lists(folder: Path, rounds: int) -> Iterator[Row]:
    """The time to the first request, and the memory over the first shard and a half."""
    starts, peaks = {}, {}
    for count in (100_000, 1_000_000):
        with (
            serving(sorted(folder.glob("*/*")), count, Conditions()) as (urls, requests),
            tempfile.TemporaryDirectory() as scratch,
        ):
            rows = (f"{url},a caption for photo number {n}\n" for n, url in enumerate(urls))
            (listed := Path(scratch, "urls.csv")).write_text("url,text\n" + "".join(rows))

            def until(more: int, listed=listed, requests=requests) -> _Cost:
                target = requests[0] + more
                with tempfile.TemporaryDirectory() as output:
                    command = [*_ours(listed, output), "--caption-column", "text"]
                    return _run(command, lambda: requests[0] >= target)

            starts[count] = statistics.median(until(1).seconds for _ in range(rounds))
            peaks[count] = until(15_000).peak_bytes / 2**20
    (short, long), (low, high) = starts.values(), peaks.values()
    yield Row("a million URLs: seconds to start", f"{short:.2f} s; {long:.2f} s", long)
    yield Row("its memory, against 100,000", f"{low:.0f} MiB; {high:.0f} MiB", high / low)
