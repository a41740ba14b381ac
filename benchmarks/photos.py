"""Photos through the training recipe: throughput, and the time to the first batch."""

import itertools
import os
import tempfile
import time
from collections.abc import Iterator
from functools import cache, partial
from pathlib import Path

import aioloader as al
from benchmarks import recipes
from benchmarks.harness import Row, alternate_in_processes, best, ratio_row

_COPIES = 4  # an epoch long enough that no loader is judged by its start and end
_CORES = len(os.sched_getaffinity(0))


def throughput(folder: Path, rounds: int) -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as scratch:
        samples = _COPIES * len(al.ImageFolder(folder))
        linked = repeat_by_links(folder, Path(scratch), samples)
        contenders = {"aioloader": partial(time_an_epoch, samples, recipes.ours, linked)}
        for count in (_CORES, _CORES + 1, 2 * _CORES):
            make = recipes.torch_classic
            contenders[f"torch, {count} workers"] = partial(
                time_an_epoch, samples, make, linked, count
            )
            contenders[f"DALI, {count} threads"] = partial(_dali_epoch, linked, count, samples)
        seconds = alternate_in_processes(contenders, rounds)
    for peer, target in (("torch", 2.2), ("DALI", 1.25)):
        work = "photos, training recipe"
        yield ratio_row(work, seconds, best(seconds, peer), target, samples=samples)


def first_batch(folder: Path, rounds: int) -> Iterator[Row]:
    contenders = {"aioloader": partial(_time_to_first_batch, partial(recipes.ours, folder))}
    for workers in (0, 1, _CORES):
        make = partial(recipes.torch_classic, folder, workers)
        contenders[f"torch, {workers} workers"] = partial(_time_to_first_batch, make)
    seconds = alternate_in_processes(contenders, rounds)
    yield ratio_row("time to the first batch", seconds, best(seconds, "torch"), 0.5, at_most=True)


def repeat_by_links(folder: Path, scratch: Path, samples: int) -> Path:
    files = sorted(path for path in folder.rglob("*") if path.is_file())
    for number, path in zip(range(samples), itertools.cycle(files)):
        link = scratch / path.parent.name / f"{number}{path.suffix}"
        link.parent.mkdir(exist_ok=True)
        link.symlink_to(path.resolve())
    return scratch


@cache
def _kept(make_loader, *arguments):
    return make_loader(*arguments)


def time_an_epoch(samples: int, make_loader, *arguments) -> float:
    loader, seen = _kept(make_loader, *arguments), 0
    started = time.perf_counter()
    for batch in loader:
        images = batch["image"] if isinstance(batch, dict) else batch[0]
        assert tuple(images.shape[1:]) == (3, 224, 224)
        seen += len(images)
    assert seen == samples
    return time.perf_counter() - started


def _dali_epoch(folder: Path, threads: int, samples: int) -> float:
    """DALI has no epochs, and reads ahead for ever. So it gets a fresh pipeline, which is built
    and filled off the clock, and is timed in its steady state."""
    pipeline = recipes.dali_on_cpu(folder, threads, prefetch=2)
    for _ in range(3):
        pipeline.run()
    batches = samples // recipes.BATCH
    started = time.perf_counter()
    for _ in range(batches):
        images, _ = pipeline.run()
    seconds = time.perf_counter() - started
    assert images.shape() == [(3, 224, 224)] * recipes.BATCH
    del images, pipeline
    time.sleep(0.3)  # its read-ahead must not run into the next contender's time
    return seconds * samples / (batches * recipes.BATCH)


def _time_to_first_batch(make_loader) -> float:
    """From nothing but imports: the scan of the folder counts, and so does starting workers."""
    started = time.perf_counter()
    batches = iter(make_loader())
    next(batches)
    seconds = time.perf_counter() - started
    del batches
    time.sleep(0.2)
    return seconds
