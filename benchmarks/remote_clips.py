"""Random clips from MP4s over HTTP: the bytes that one takes, and their rate with latency."""

import contextlib
import os
import statistics
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

import aioloader as al
from benchmarks import recipes
from benchmarks.clips import BATCH, FRAMES, STRIDE
from benchmarks.harness import Row, alternate_in_processes, best, contender, ratio_row
from benchmarks.server import Conditions, serving

_CORES = len(os.sched_getaffinity(0))
_SAMPLES = 2 * 4 * _CORES * BATCH  # two batches for each of torch's most workers


@contextlib.contextmanager
def _videos() -> Iterator[list[Path]]:
    """The long ones among the public test files, or else one that ffmpeg makes."""
    if data := os.environ.get("AIOLOADER_TEST_DATA"):
        yield [Path(data, "video", "long", f"{name}-detection.mp4") for name in ("car", "bottle")]
        return
    with tempfile.TemporaryDirectory() as scratch:
        source = "-f lavfi -i testsrc2=size=768x432:rate=25:duration=30 -g 25 -pix_fmt yuv420p"
        path = Path(scratch, "generated.mp4")
        subprocess.run(["ffmpeg", "-v", "error", *source.split(), path], check=True)
        yield [path]


def bytes_of_a_clip() -> Iterator[Row]:
    """Each clip is from a new dataset, so its file's header counts."""
    with _videos() as paths:
        for path in paths:
            requests, sizes = [], []
            with serving([path], 1, Conditions(latency=0), ".mp4") as (urls, counts):
                for seed in range(20):
                    clips = al.UrlDataset(urls, kind="video").transform(_clip())
                    counts[:] = 0, 0, 0
                    assert len(list(al.DataLoader(clips, 1, seed=seed))) == 1
                    requests.append(counts[0])
                    sizes.append(counts[2])
            median, whole = statistics.median(sizes), path.stat().st_size
            figures = (
                f"{median:,.0f} of {whole:,} bytes in {statistics.median(requests):g} requests"
            )
            work = f"share of {path.name} that a clip fetches, the median of 20"
            yield Row(work, figures, median / whole, (min(sizes) / whole, max(sizes) / whole))


def throughput(rounds: int) -> Iterator[Row]:
    """Each epoch has a new loader, so no header is known beforehand."""
    with _videos() as paths, serving(paths[:1], _SAMPLES, Conditions(), ".mp4") as (urls, _):
        contenders = {"aioloader": contender(_ours, urls, fresh=True)}
        for workers in (2 * _CORES, 4 * _CORES):
            contenders[f"torchcodec, {workers} workers"] = contender(_torchcodec, urls, workers)
        seconds = alternate_in_processes(contenders, rounds)
    work = "clips over HTTP with 50 ms of latency, training recipe"
    yield ratio_row(work, seconds, best(seconds, "torchcodec"), samples=_SAMPLES)


def _clip() -> al.Transform:
    return al.RandomClip(FRAMES, stride=STRIDE)


def _ours(urls: tuple[str, ...]) -> al.DataLoader:
    steps = al.Compose([_clip(), recipes.our_steps()])
    return al.DataLoader(al.UrlDataset(urls, kind="video").transform(steps), BATCH, shuffle=True)


class _TorchcodecClips:
    def __init__(self, urls: tuple[str, ...]) -> None:
        import torch
        from torchvision.transforms import v2

        self.urls = urls
        steps = [v2.RandomResizedCrop(224), v2.RandomHorizontalFlip()]
        steps += [v2.ToDtype(torch.float32, scale=True), v2.Normalize(recipes.MEAN, recipes.STD)]
        self.steps = v2.Compose(steps)

    def __len__(self) -> int:
        return len(self.urls)

    def __getitem__(self, index: int):
        import torch
        from torchcodec.decoders import VideoDecoder

        # An exact seek would first read the whole file.
        decoder = VideoDecoder(self.urls[index], seek_mode="approximate", num_ffmpeg_threads=1)
        span = (FRAMES - 1) * STRIDE + 1
        start = int(torch.randint(len(decoder) - span + 1, ()))
        return self.steps(decoder.get_frames_in_range(start, start + span, STRIDE).data)


def _torchcodec(urls: tuple[str, ...], workers: int):
    from torch.utils.data import DataLoader

    clips = _TorchcodecClips(urls)
    return DataLoader(
        clips,
        BATCH,
        shuffle=True,
        num_workers=workers,
        persistent_workers=True,
        multiprocessing_context="fork",
    )
