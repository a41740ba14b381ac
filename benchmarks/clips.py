"""Random clips through the training recipe, against torchcodec under a torch DataLoader."""

import itertools
import os
import random
import tempfile
import time
from collections.abc import Iterator
from functools import cache, partial
from pathlib import Path

import aioloader as al
from benchmarks import recipes
from benchmarks.harness import Row, alternate_in_processes, best_of_each, chosen, ratio_row

FRAMES, STRIDE, BATCH = 16, 2, 4
_CORES = len(os.sched_getaffinity(0))
_ENDINGS = (".mp4", ".mov", ".mkv", ".webm", ".avi")


def throughput(folder: str | None, rounds: int, samples: int = 24 * _CORES) -> Iterator[Row]:
    """Each video under `folder` is used equally often."""
    if folder is None:
        return
    videos = sorted(path for path in Path(folder).rglob("*") if path.suffix in _ENDINGS)
    with tempfile.TemporaryDirectory() as scratch:
        (linked := Path(scratch, "class")).mkdir()
        for number, path in zip(range(samples), itertools.cycle(videos)):
            (linked / f"{number}{path.suffix}").symlink_to(path.resolve())
        epoch = partial(partial, _time_an_epoch, samples)
        contenders = {"aioloader": epoch(_ours, scratch)}
        for seek_mode, workers, threads in (
            ("exact", _CORES, 1),
            ("approximate", _CORES, 1),
            ("approximate", _CORES + 1, 1),
            ("approximate", _CORES, 2),
        ):
            name = f"torchcodec, {seek_mode}, {workers} workers of {threads} threads"
            contenders[name] = epoch(_torchcodec, scratch, seek_mode, workers, threads)
        seconds = alternate_in_processes(chosen(contenders), rounds)
    for peer in best_of_each(seconds):
        yield ratio_row(f"clips from {Path(folder).name}", seconds, peer, samples=samples)


def _ours(folder: str) -> al.DataLoader:
    steps = al.Compose([al.RandomClip(FRAMES, STRIDE), recipes.our_steps()])
    return al.DataLoader(al.VideoFolder(folder).transform(steps), BATCH, shuffle=True)


class _TorchcodecClips:
    """As torchvision advises for speed: uint8 tensors from the start, and floats last."""

    def __init__(self, folder: str, seek_mode: str, threads: int) -> None:
        import torch
        from torchcodec.decoders import VideoDecoder
        from torchvision.transforms import v2

        self.files = sorted(Path(folder).glob("*/*"))
        self.open = partial(VideoDecoder, seek_mode=seek_mode, num_ffmpeg_threads=threads)
        # From Matroska's duration, it counts frames that aren't there.
        self.spare = 2 if seek_mode == "approximate" else 0
        steps = [v2.RandomResizedCrop(224, antialias=True), v2.RandomHorizontalFlip()]
        steps += [v2.ToDtype(torch.float32, scale=True), v2.Normalize(recipes.MEAN, recipes.STD)]
        self.steps = v2.Compose(steps)

    def __len__(self) -> int:
        return len(self.files)

    def __getitem__(self, index: int):
        decoder, span = self.open(self.files[index]), (FRAMES - 1) * STRIDE + 1
        start = random.randint(0, len(decoder) - span - self.spare)
        frames = decoder.get_frames_in_range(start, start + span, STRIDE).data
        return {"video": self.steps(frames), "label": 0}


def _torchcodec(folder: str, seek_mode: str, workers: int, threads: int):
    import torch

    return torch.utils.data.DataLoader(
        _TorchcodecClips(folder, seek_mode, threads),
        BATCH,
        shuffle=True,
        num_workers=workers,
        persistent_workers=True,
        multiprocessing_context="fork",
    )


@cache
def _kept(make_loader, *arguments):
    return make_loader(*arguments)


def _time_an_epoch(samples: int, make_loader, *arguments) -> float:
    loader, seen = _kept(make_loader, *arguments), 0
    started = time.perf_counter()
    for batch in loader:
        assert tuple(batch["video"].shape[1:]) == (FRAMES, 3, 224, 224)
        seen += len(batch["video"])
    assert seen == samples
    return time.perf_counter() - started
