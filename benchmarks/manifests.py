"""Tables that name photos and clips."""

import functools
import os
import statistics
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import psutil
import soundfile

import aioloader as al
from benchmarks import photos as folders
from benchmarks import recipes
from benchmarks.harness import Row, alternate_in_processes, best, contender, ratio_row

RATE, SECONDS, CLIPS_IN_A_BATCH = 16_000, 10, 16
_CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()


def _through_manifest(manifest: Path, steps=None) -> al.DataLoader:
    dataset = al.load(manifest, images="image", label="species", classes="auto")
    return al.DataLoader(
        dataset.transform(steps or recipes.our_steps()), recipes.BATCH, shuffle=True
    )


def photos(folder: Path, rounds: int, samples: int = 2048) -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as scratch:
        linked = folders.repeat_by_links(folder, Path(scratch), samples)
        rows = [f"{p.parent.name}/{p.name},{p.parent.name}\n" for p in sorted(linked.glob("*/*"))]
        (manifest := linked / "train.csv").write_text("".join(["image,species\n", *rows]))
        epoch = functools.partial(functools.partial, folders.time_an_epoch, samples)
        contenders = {
            "aioloader": epoch(_through_manifest, manifest),
            "ImageFolder": epoch(recipes.ours, linked),
        }
        seconds = alternate_in_processes(contenders, rounds)
    yield ratio_row("photos through a CSV manifest", seconds, "ImageFolder", samples=samples)


def _write_talk(path: Path, minutes: int) -> None:
    """Tones that swell, over noise, which FLAC packs to about half, as it does speech."""
    random, times = np.random.default_rng(0), np.arange(60 * RATE) / RATE
    minute = 0.2 * np.sin(2 * np.pi * 180 * times) * np.sin(3 * times) ** 2
    with soundfile.SoundFile(path, "w", RATE, 1, "PCM_16") as file:
        for _ in range(minutes):
            file.write(minute + random.normal(0, 0.002, len(minute)))


def _read_segment(segment: tuple[str, int]) -> np.ndarray:
    path, offset = segment
    return soundfile.read(path, SECONDS * RATE, offset * RATE, dtype="float32")[0]


class _Segments:
    def __init__(self, segments: tuple[tuple[str, int], ...]) -> None:
        self._segments = segments

    def __len__(self) -> int:
        return len(self._segments)

    def __getitem__(self, index: int) -> np.ndarray:
        return _read_segment(self._segments[index])


def _torch_segments(segments: tuple[tuple[str, int], ...], workers: int):
    from torch.utils.data import DataLoader

    return DataLoader(
        _Segments(segments), CLIPS_IN_A_BATCH, True, num_workers=workers, persistent_workers=True
    )


def _our_segments(manifest: Path) -> al.DataLoader:
    dataset = al.load(manifest, audio="path", offset="offset", duration="duration")
    return al.DataLoader(dataset, CLIPS_IN_A_BATCH, shuffle=True)


def _decoding_only(path: str, count: int, length: int) -> float:
    """As many seconds on every core, from files that stay open, with no seek, floats or batch."""

    def decode(share: int) -> None:
        with soundfile.SoundFile(path) as file:
            file.seekable = lambda: False  # or it would seek after each read
            out = np.empty(SECONDS * RATE, np.int16)
            for number in range(share):
                if number % (length // SECONDS) == 0:
                    file.seek(0)
                file.read(out=out)

    started = time.perf_counter()
    with ThreadPoolExecutor(_CORES) as threads:
        list(threads.map(decode, [len(range(n, count, _CORES)) for n in range(_CORES)]))
    return time.perf_counter() - started


def segments(rounds: int, count: int = 512, minutes: int = 60) -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as scratch:
        _write_talk(talk := Path(scratch, "0.flac"), minutes)
        for number in range(1, 4):
            os.link(talk, talk.with_stem(str(number)))
        offsets = np.random.default_rng(0).integers(0, 60 * minutes - SECONDS, count).tolist()
        chosen = tuple((str(talk.with_stem(str(n % 4))), at) for n, at in enumerate(offsets))
        rows = [f"{path},{offset},{SECONDS}\n" for path, offset in chosen]
        (manifest := Path(scratch, "talks.csv")).write_text(
            "path,offset,duration\n" + "".join(rows)
        )
        contenders = {
            "aioloader": contender(_our_segments, manifest),
            "floor": functools.partial(_decoding_only, str(talk), count, 60 * minutes),
        }
        for workers in (_CORES, 2 * _CORES):
            contenders[f"torch, {workers} workers"] = contender(_torch_segments, chosen, workers)
        seconds = alternate_in_processes(contenders, rounds)
    for peer in (best(seconds, "torch"), "floor"):
        yield ratio_row("ten-second segments of hour-long FLACs", seconds, peer, samples=count)


def _first_batch(manifest: Path, small: Path, cache: str) -> tuple[float, int]:
    """The seconds to it with no cached index, and the memory that it then holds beyond that of a
    small manifest's."""
    os.environ["AIOLOADER_CACHE"] = cache
    started = time.perf_counter()
    loader = _through_manifest(small, al.Resize((32, 32)))  # large batches would blur the figure
    next(iter(loader))
    before = psutil.Process().memory_info().rss
    loader = _through_manifest(manifest, al.Resize((32, 32)))
    next(iter(loader))
    return time.perf_counter() - started, psutil.Process().memory_info().rss - before


def long_manifest(folder: Path, rounds: int, count: int = 1_000_000) -> Iterator[Row]:
    """In a new process each time. The time includes the imports, and a first, small manifest."""
    names = [path.relative_to(folder) for path in sorted(folder.glob("*/*"))]
    lines = {
        "csv": ("image,species\n", "{0},kind{1}\n"),
        "jsonl": ("", '{{"image": "{0}", "species": "kind{1}"}}\n'),
    }
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "train").symlink_to(folder.resolve())
        for ending, (header, line) in lines.items():
            rows = [line.format(f"train/{names[n % len(names)]}", n % 1000) for n in range(count)]
            manifest, small = Path(scratch, f"all.{ending}"), Path(scratch, f"few.{ending}")
            manifest.write_text(header + "".join(rows))
            small.write_text(header + "".join(rows[:2000]))
            results = []
            for number in range(rounds):
                with ProcessPoolExecutor(1, get_context("spawn")) as pool:
                    cache = f"{scratch}/cache-{ending}-{number}"
                    results.append(pool.submit(_first_batch, manifest, small, cache).result())
            seconds, held = map(statistics.median, zip(*results, strict=True))
            work = f"{count:,} rows of {ending} with classes found by a scan"
            yield Row(f"{work}, seconds to the first batch", f"{seconds:.2f} s", seconds)
            yield Row(f"{work}, bytes a row", f"{held / 2**20:,.0f} MiB", held / count)
