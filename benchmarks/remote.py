"""Photos over HTTP and HTTPS with 50 ms of latency: throughput, stragglers and faults."""

import contextlib
import os
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import aioloader as al
from benchmarks import bare_clients, recipes, remote_recipes
from benchmarks.harness import Row, alternate_in_processes, best_of_each, chosen, ratio_row
from benchmarks.photos import repeat_by_links, time_an_epoch
from benchmarks.server import Conditions, serving

_SAMPLES = 2 * 32 * recipes.BATCH  # two batches for each of torch's most workers
_CORES = len(os.sched_getaffinity(0))


def _photos(folder: Path) -> list[Path]:
    return sorted(path for path in folder.rglob("*") if path.is_file())


@contextlib.contextmanager
def _served_and_on_disk(folder: Path) -> Iterator[tuple[tuple[str, ...], Path]]:
    with (
        tempfile.TemporaryDirectory() as scratch,
        serving(_photos(folder), _SAMPLES, Conditions()) as (urls, _),
    ):
        yield urls, repeat_by_links(folder, Path(scratch), _SAMPLES)


def _epoch(make_loader, *arguments) -> partial:
    return partial(time_an_epoch, _SAMPLES, make_loader, *arguments)


def _torch_settings(urls: tuple[str, ...]) -> dict[str, partial]:
    return {
        f"torch, {workers} workers": _epoch(remote_recipes.torch_classic, urls, workers)
        for workers in (16, 24, 32)
    }


def throughput(folder: Path, rounds: int) -> Iterator[Row]:
    with _served_and_on_disk(folder) as (urls, on_disk):
        contenders = {
            "aioloader": _epoch(remote_recipes.ours, urls),
            "local disk": _epoch(recipes.ours, on_disk),
            "as a stream": _epoch(remote_recipes.ours_streamed, urls),
        }
        contenders |= _torch_settings(urls)
        for threads in (_CORES, 2 * _CORES):
            contenders[f"SPDL, {threads} threads"] = _epoch(remote_recipes.Spdl, urls, threads, 64)
        seconds = alternate_in_processes(chosen(contenders), rounds)
    for peer in best_of_each(seconds):
        yield ratio_row("photos over HTTP", seconds, peer, samples=_SAMPLES)


def over_tls(folder: Path, rounds: int) -> Iterator[Row]:
    """Every client checks the certificate, and keeps its connections."""
    with (
        serving(_photos(folder), _SAMPLES, Conditions(tls=True)) as (urls, _),
        serving(_photos(folder), _SAMPLES, Conditions()) as (plain_urls, _),
    ):
        contenders = {"aioloader": _epoch(remote_recipes.ours, urls), **_torch_settings(urls)}
        contenders["aioloader, over HTTP"] = _epoch(remote_recipes.ours, plain_urls)
        seconds = alternate_in_processes(chosen(contenders), rounds)
    for peer in (*best_of_each(seconds), "aioloader, over HTTP"):
        yield ratio_row("photos over HTTPS", seconds, peer, samples=_SAMPLES)


def floors(folder: Path, rounds: int) -> Iterator[Row]:
    with _served_and_on_disk(folder) as (urls, on_disk):
        contenders = {
            "UrlDataset": _epoch(remote_recipes.ours, urls),
            "bare aiohttp": _epoch(bare_clients.loader, bare_clients.Aiohttp, urls),
            "bare sockets": _epoch(bare_clients.loader, bare_clients.Sockets, urls),
            "local disk": _epoch(recipes.ours, on_disk),
        }
        seconds = alternate_in_processes(contenders, rounds)
    for name in list(contenders)[:-1]:
        pair = {"aioloader": seconds[name], "local disk": seconds["local disk"]}
        yield ratio_row(f"photos through {name}", pair, "local disk", samples=_SAMPLES)


def stragglers(folder: Path, rounds: int) -> Iterator[Row]:
    cases = {
        "none held": Conditions(),
        "1% of replies held for 2 s": Conditions(held_share=0.01),
        "1% of URLs held for 2 s on every request": Conditions(
            held_share=0.01, held_every_time=True
        ),
    }
    with contextlib.ExitStack() as stack:
        servers = {
            name: stack.enter_context(serving(_photos(folder), _SAMPLES, conditions))
            for name, conditions in cases.items()
        }
        contenders = {
            name: _epoch(remote_recipes.ours, urls) for name, (urls, _) in servers.items()
        }
        seconds = alternate_in_processes(contenders, rounds)
        for name, (urls, counts) in list(servers.items())[1:]:
            extra = counts[0] / (_SAMPLES * (rounds + 1)) - 1
            _check_order(urls)
            pair = {"aioloader": seconds[name], "none held": seconds["none held"]}
            work = f"{name}, in order, with {extra:.1%} more requests"
            yield ratio_row(work, pair, "none held", samples=_SAMPLES)


def _check_order(urls: tuple[str, ...]) -> None:
    labels = [label for batch in remote_recipes.ours(urls) for label in batch["label"]]
    assert labels == list(al.RandomSampler(len(urls)))


def faults(folder: Path) -> Iterator[Row]:
    files = _photos(folder)
    with serving(files, _SAMPLES, Conditions(failing_share=0.2)) as (urls, counts):
        loader = al.DataLoader(al.UrlDataset(urls, kind="bytes"), recipes.BATCH)
        bodies = [body for batch in loader for body in batch["bytes"]]
        figures = f"{counts[1]:,} of {counts[0]:,} requests failed; {len(bodies):,} samples"
    right = sum(body == files[n % len(files)].read_bytes() for n, body in enumerate(bodies))
    work = "503s, resets and cut bodies: samples that are right, byte for byte"
    yield Row(work, figures, right / max(len(bodies), _SAMPLES))
