"""Photos through the training recipe: throughput, and the time to the first batch."""

import contextlib
import itertools
import os
import statistics
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from pathlib import Path

import numpy as np
import psutil
import simplejpeg
from PIL import Image

import aioloader as al
from benchmarks import recipes
from benchmarks.harness import (
    Row,
    Timed,
    alternate_in_processes,
    best,
    best_of_each,
    chosen,
    ratio_row,
    tree_cpu_seconds,
)
from benchmarks.remote_recipes import Spdl

COPIES = 4  # an epoch long enough that no loader is judged by its start and end
_CORES = len(os.sched_getaffinity(0))


def throughput(folder: Path, rounds: int) -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as scratch, tempfile.NamedTemporaryFile() as tar:
        samples = COPIES * len(al.ImageFolder(folder))
        linked = repeat_by_links(folder, Path(scratch), samples)
        files = tuple(sorted(linked.glob("*/*")))
        epoch, steady = partial(partial, time_an_epoch, samples), partial(partial, _steady, samples)
        contenders = {
            "aioloader": epoch(recipes.ours, linked),
            "floor": partial(entropy_only, files),
        }
        for count in (_CORES, _CORES + 1, 2 * _CORES):
            contenders[f"torch, {count} workers"] = epoch(recipes.torch_classic, linked, count)
            contenders[f"v2, {count} workers"] = epoch(recipes.torch_v2, linked, count)
            contenders[f"DALI, {count} threads"] = steady(recipes.dali_batches, linked, count)
        for count in (_CORES, 2 * _CORES):
            contenders[f"SPDL, {count} threads"] = epoch(Spdl, files, count, 0)
            contenders[f"Grain, {count} threads"] = steady(recipes.grain_batches, linked, count, 0)
        contenders[f"Grain, {_CORES} processes"] = steady(recipes.grain_batches, linked, 0, _CORES)
        recipes.write_tar(files, tar.name)
        for antialias, name in enumerate(("TurboLoader", "TurboLoader with antialiasing")):
            contenders[name] = epoch(recipes.TurboLoader, tar.name, bool(antialias))
        seconds = alternate_in_processes(chosen(contenders), rounds)
    for peer in best_of_each(seconds):
        yield ratio_row("photos, training recipe", seconds, peer, samples=samples)
        if peer.startswith("torch"):
            share = seconds["aioloader"].peak_bytes / seconds[peer].peak_bytes
            yield Row("its peak memory, against torch's", "", share)


def large_photos(folder: Path, rounds: int) -> Iterator[Row]:
    """As a phone saves them: 4,000 x 3,000, at quality 92 with 4:2:0 chroma. Each is a mosaic of
    the photos, since one that was scaled up would have no detail to decode."""
    tiles = itertools.cycle(sorted(folder.glob("*/*")))
    with tempfile.TemporaryDirectory() as distinct, tempfile.TemporaryDirectory() as scratch:
        (originals := Path(distinct, "class")).mkdir()
        for number in range(8):
            mosaic = Image.new("RGB", (4000, 3000))
            for corner in itertools.product(range(0, 4000, 500), range(0, 3000, 375)):
                mosaic.paste(Image.open(next(tiles)).convert("RGB").resize((500, 375)), corner)
            mosaic.save(originals / f"{number}.jpg", quality=92)
        samples = 2 * recipes.BATCH * _CORES
        linked = repeat_by_links(originals, Path(scratch), samples)
        contenders = {
            "aioloader": partial(time_an_epoch, samples, recipes.ours, linked),
            "torch": partial(time_an_epoch, samples, recipes.torch_classic, linked, _CORES),
            "v2": partial(time_an_epoch, samples, recipes.torch_v2, linked, _CORES),
            "floor": partial(entropy_only, tuple(linked.glob("*/*"))),
        }
        seconds = alternate_in_processes(chosen(contenders), rounds)
        size = statistics.mean(path.stat().st_size for path in originals.iterdir())
    for peer in best_of_each(seconds):
        work = f"12-megapixel JPEGs of {size / 1e6:.1f} MB"
        yield ratio_row(work, seconds, peer, samples=samples)


def entropy_only(files: tuple[Path, ...]) -> float:
    """On every core, from memory. At an eighth of the size and in grey, libjpeg does almost
    nothing but read the Huffman codes. It reads all rows, whereas a crop can stop at its last."""

    def decode(share: list[bytes]) -> None:
        for data in share:
            with contextlib.suppress(ValueError):  # not a JPEG, despite its name
                simplejpeg.decode_jpeg(data, "GRAY", min_height=1, min_width=1, strict=False)

    contents = _kept(_contents, files)
    with ThreadPoolExecutor(_CORES) as threads:
        started = time.perf_counter()
        list(threads.map(decode, [contents[first::_CORES] for first in range(_CORES)]))
        return time.perf_counter() - started


def _contents(files: tuple[Path, ...]) -> list[bytes]:
    read = cache(Path.read_bytes)
    return [read(path.resolve()) for path in files]


def first_batch(folder: Path, rounds: int) -> Iterator[Row]:
    contenders = {"aioloader": partial(_time_to_first_batch, partial(recipes.ours, folder))}
    for workers in (0, 1, _CORES):
        make = partial(recipes.torch_classic, folder, workers)
        contenders[f"torch, {workers} workers"] = partial(_time_to_first_batch, make)
    seconds = alternate_in_processes(contenders, rounds)
    yield ratio_row("time to the first batch", seconds, best(seconds, "torch"), of_time=True)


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


def _steady(samples: int, make_batches, *arguments) -> Timed:
    """For those that have no epochs, and read ahead for ever. What they made meanwhile is taken
    off the clock first, so they are timed in their steady state."""
    batches, count = _kept(make_batches, *arguments), samples // recipes.BATCH
    for _ in range(2 * _CORES + 2):
        next(batches)
    cpu_before, started = tree_cpu_seconds(psutil.Process()), time.perf_counter()
    for _ in range(count):
        images = next(batches)
    taken = time.perf_counter() - started, tree_cpu_seconds(psutil.Process()) - cpu_before
    assert (len(images), np.asarray(images[0]).shape) == (recipes.BATCH, (3, 224, 224))
    time.sleep(1)  # its read-ahead must not run into the next contender's time
    return Timed(*(part * samples / (count * recipes.BATCH) for part in taken))


def _time_to_first_batch(make_loader) -> float:
    """From nothing but imports: the scan of the folder counts, and so does starting workers."""
    started = time.perf_counter()
    batches = iter(make_loader())
    next(batches)
    seconds = time.perf_counter() - started
    del batches
    time.sleep(0.2)
    return seconds
