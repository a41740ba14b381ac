"""Random clips from MP4s over HTTP: the bytes that one takes, and their rate with latency."""

import contextlib
import os
import statistics
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

import aioloader as al
from benchmarks.harness import Row, alternate_in_processes, best, contender, ratio_row
from benchmarks.server import Conditions, serving

_FRAMES, _STRIDE, _SIZE, _BATCH = 16, 2, 224, 4
_SAMPLES = 128  # two batches for each of torch's most workers
_CORES = len(os.sched_getaffinity(0))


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
    work = "random clips over HTTP with 50 ms of latency"
    yield ratio_row(work, seconds, best(seconds, "torchcodec"), samples=_SAMPLES)


def _clip() -> al.Transform:
    return al.RandomClip(_FRAMES, stride=_STRIDE)


def _ours(urls: tuple[str, ...]) -> al.DataLoader:
    steps = al.Compose([_clip(), al.RandomResizedCrop(_SIZE), al.RandomHorizontalFlip()])
    return al.DataLoader(al.UrlDataset(urls, kind="video").transform(steps), _BATCH, shuffle=True)


class _TorchcodecClips:
    def __init__(self, urls: tuple[str, ...]) -> None:
        from torchvision.transforms import v2

        self.urls = urls
        self.steps = v2.Compose([v2.RandomResizedCrop(_SIZE), v2.RandomHorizontalFlip()])

    def __len__(self) -> int:
        return len(self.urls)

    def __getitem__(self, index: int):
        import torch
        from torchcodec.decoders import VideoDecoder

        # An exact seek would first read the whole file.
        decoder = VideoDecoder(self.urls[index], seek_mode="approximate", num_ffmpeg_threads=1)
        span = (_FRAMES - 1) * _STRIDE + 1
        start = int(torch.randint(len(decoder) - span + 1, ()))
        return self.steps(decoder.get_frames_in_range(start, start + span, _STRIDE).data)


def _torchcodec(urls: tuple[str, ...], workers: int):
    from torch.utils.data import DataLoader

    clips = _TorchcodecClips(urls)
    return DataLoader(clips, _BATCH, shuffle=True, num_workers=workers, persistent_workers=True)
