"""Scripts for torch's loader, with only the import changed."""

import importlib
import os
import statistics
import tempfile
import time
from collections.abc import Iterator
from functools import cache, partial
from pathlib import Path

import aioloader as al
from benchmarks import recipes
from benchmarks.harness import Row, alternate_in_processes, best, ratio_row
from benchmarks.photos import COPIES, repeat_by_links, time_an_epoch

_CORES = len(os.sched_getaffinity(0))
_OURS, _TORCHS = "aioloader.torch", "torch.utils.data"
_SAMPLES, _BATCH = 1280, 16


def _imagenet(module: str, folder: Path, workers: int, persistent: bool):
    from torchvision import datasets

    dataset = datasets.ImageFolder(folder, recipes.torchvision_steps())
    return importlib.import_module(module).DataLoader(
        dataset, recipes.BATCH, shuffle=True, num_workers=workers, persistent_workers=persistent
    )


def imagenet_script(folder: Path, rounds: int) -> Iterator[Row]:
    """Ours keeps the 4 workers of PyTorch's ImageNet example. torch gets its best setting."""
    with tempfile.TemporaryDirectory() as scratch:
        samples = COPIES * len(al.ImageFolder(folder))
        linked = repeat_by_links(folder, Path(scratch), samples)
        epoch = partial(partial, time_an_epoch, samples, _imagenet)
        contenders = {"aioloader": epoch(_OURS, linked, 4, False)}
        for count in (_CORES, _CORES + 1, 2 * _CORES):
            contenders[f"torch, {count} persistent workers"] = epoch(_TORCHS, linked, count, True)
        seconds = alternate_in_processes(contenders, rounds)
    peer = best(seconds, "torch")
    yield ratio_row("torchvision's ImageNet script", seconds, peer, samples=samples)


class _Heavy:
    def __len__(self) -> int:
        return _SAMPLES

    def __getitem__(self, index: int) -> int:
        return sum(number * number for number in range(60_000))


@cache
def _heavy(module: str):
    import torch

    torch.set_num_threads(1)
    model = torch.nn.Sequential(*[torch.nn.Linear(16, 16) for _ in range(10)])
    if module in ("thread", "process"):
        loader = al.DataLoader(_Heavy(), _BATCH, executor=module, output="torch")
    else:
        make = importlib.import_module(module).DataLoader
        loader = make(_Heavy(), _BATCH, num_workers=_CORES, persistent_workers=True)
    return loader, lambda: model(torch.zeros(4, 16)).sum().backward()


def _train(module: str) -> tuple[float, float]:
    """The seconds of an epoch, and of its mean step."""
    (loader, step), steps, started = _heavy(module), [], time.perf_counter()
    for _ in loader:
        before = time.perf_counter()
        step()
        steps.append(time.perf_counter() - before)
    return time.perf_counter() - started, statistics.mean(steps)


def heavy_getitem(rounds: int) -> Iterator[Row]:
    names = {"drop-in": _OURS, "executor=process": "process", "threads": "thread", "torch": _TORCHS}
    contenders = {name: partial(_train, module) for name, module in names.items()}
    runs = alternate_in_processes(contenders, rounds)
    epochs, steps = ({name: [run[n] for run in runs[name]] for name in names} for n in (0, 1))
    for ours in list(names)[:-1]:
        yield ratio_row("a Python-heavy __getitem__", epochs, "torch", ours=ours, samples=_SAMPLES)
        yield ratio_row("the time of its step", steps, "torch", ours=ours, of_time=True)
