"""The training recipe from a folder cache of resized photos, against torch on the originals."""

import os
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path

import aioloader as al
from benchmarks import recipes
from benchmarks.harness import Row, Timed, alternate_in_processes, best_of_each, chosen, ratio_row
from benchmarks.photos import COPIES, repeat_by_links, time_an_epoch

_CORES = len(os.sched_getaffinity(0))
_BYTES_A_PHOTO = 2**20  # about four times what one needs, so all of them fit


def _cached(photos: Path, cache: str) -> al.DataLoader:
    resized = al.ImageFolder(photos).transform(al.Resize(256))
    dataset = resized.cache(len(resized) * _BYTES_A_PHOTO, folder=cache)
    return al.DataLoader(dataset.transform(recipes.our_steps()), recipes.BATCH, shuffle=True)


def _first_epoch(photos: Path, cache: str, hits: int) -> Timed:
    """Of a new loader: scanning the photos and opening the cache count, and imports don't."""
    for name in al.__all__:
        getattr(al, name)
    cpu_before, started = time.process_time(), time.perf_counter()
    loader = _cached(photos, cache)
    seen = sum(len(batch["image"]) for batch in loader)
    taken = Timed(time.perf_counter() - started, time.process_time() - cpu_before)
    assert (seen, loader.dataset.cache_stats().hits) == (len(loader.dataset), hits)
    return taken


def _filling(photos: Path) -> Timed:
    with tempfile.TemporaryDirectory() as cache:
        return _first_epoch(photos, cache, 0)


def _in_a_new_process(photos: Path, cache: str, samples: int) -> Timed:
    with ProcessPoolExecutor(1, get_context("spawn")) as process:
        return process.submit(_first_epoch, photos, cache, samples).result()


def throughput(folder: Path, rounds: int) -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as scratch, tempfile.TemporaryDirectory() as cache:
        samples = COPIES * len(al.ImageFolder(folder))
        linked = repeat_by_links(folder, Path(scratch), samples)
        # The first one's warm-up fills the cache, which the second then finds.
        ours = {
            "aioloader, later epochs": partial(time_an_epoch, samples, _cached, linked, cache),
            "aioloader, a second process": partial(_in_a_new_process, linked, cache, samples),
            "aioloader, the filling epoch": partial(_filling, linked),
        }
        peers = {
            f"torch, {count} workers": partial(
                time_an_epoch, samples, recipes.torch_classic, linked, count
            )
            for count in (_CORES, _CORES + 1, 2 * _CORES)
        }
        seconds = alternate_in_processes(ours | (chosen(peers) or peers), rounds)
    seconds["aioloader, a second process"].peak_bytes = None  # it would count the parent too
    [peer] = best_of_each(seconds)
    for name in ours:
        yield ratio_row(
            "photos cached after Resize(256)", seconds, peer, ours=name, samples=samples
        )
