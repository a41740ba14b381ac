"""Two augmented views of each photo, as self-supervised training takes them."""

import os
import tempfile
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import aioloader as al
from benchmarks import recipes
from benchmarks.harness import Row, _once, alternate_in_processes, best_of_each, chosen, ratio_row
from benchmarks.photos import repeat_by_links

_CORES = len(os.sched_getaffinity(0))


def _view(library, full: bool, blur: float, solarize: float) -> list:
    """BYOL's, whose two views differ in how often they are blurred and solarized."""
    steps = [library.RandomResizedCrop(224), library.RandomHorizontalFlip()]
    if full:
        steps += [
            library.RandomApply([library.ColorJitter(0.4, 0.4, 0.2, 0.1)], p=0.8),
            library.RandomGrayscale(0.2),
            library.RandomApply([library.GaussianBlur(23, (0.1, 2.0))], p=blur),
            library.RandomSolarize(128, p=solarize),
        ]
    return steps


def _views(library, full: bool) -> list[list]:
    return [_view(library, full, 1.0, 0.0), _view(library, full, 0.1, 0.2)]


def ours(folder: Path, full: bool) -> al.DataLoader:
    views = al.MultiView(map(al.Compose, _views(al, full)))
    steps = al.Compose([views, al.ToTensor(), al.Normalize(recipes.MEAN, recipes.STD)])
    return al.DataLoader(al.ImageFolder(folder).transform(steps), recipes.BATCH, shuffle=True)


def _each(views: list, image) -> list:
    return [view(image) for view in views]


def torch_classic(folder: Path, full: bool, workers: int):
    """On Pillow images, and with Pillow's blur as DINO and MoCo have it: it is the faster."""
    from types import SimpleNamespace

    from torchvision import datasets
    from torchvision import transforms as tv

    library = SimpleNamespace(**{**vars(tv), "GaussianBlur": _pillows_blur})
    last = [tv.ToTensor(), tv.Normalize(recipes.MEAN, recipes.STD, inplace=True)]
    views = [tv.Compose(steps + last) for steps in _views(library, full)]
    return recipes._torch_loader(datasets.ImageFolder(folder, partial(_each, views)), workers)


def _pillows_blur(kernel_size: int, sigma: tuple[float, float]):
    import random

    from PIL import ImageFilter

    return lambda image: image.filter(ImageFilter.GaussianBlur(random.uniform(*sigma)))


def torch_v2(folder: Path, full: bool, workers: int):
    """As torchvision advises for speed: uint8 tensors from the start, and floats last."""
    import torch
    from torchvision import datasets, io
    from torchvision.transforms import v2

    last = [v2.ToDtype(torch.float32, scale=True), v2.Normalize(recipes.MEAN, recipes.STD, True)]
    views = [v2.Compose(steps + last) for steps in _views(v2, full)]
    decode = partial(io.decode_image, mode="RGB")
    photos = datasets.ImageFolder(folder, partial(_each, views), loader=decode)
    return recipes._torch_loader(photos, workers)


def _epoch(samples: int, make_loader, *arguments) -> float:
    loader, seen = _once(make_loader, *arguments), 0
    started = time.perf_counter()
    for batch in loader:
        first, second = batch["image"] if isinstance(batch, dict) else batch[0]
        assert tuple(first.shape) == tuple(second.shape) == (len(first), 3, 224, 224)
        seen += len(first)
    assert seen == samples
    return time.perf_counter() - started


def _compare(work: str, full: bool, batches: int, folder: Path, rounds: int) -> Iterator[Row]:
    """Every worker of torch's gets as many batches as the others."""
    samples = batches * _CORES * recipes.BATCH
    with tempfile.TemporaryDirectory() as scratch:
        epoch, linked = (
            partial(partial, _epoch, samples),
            repeat_by_links(folder, Path(scratch), samples),
        )
        contenders = {"aioloader": epoch(ours, linked, full)}
        for count in (_CORES, 2 * _CORES):
            contenders[f"torch, {count} workers"] = epoch(torch_classic, linked, full, count)
        for count in [_CORES] if full else (_CORES, 2 * _CORES):  # its blur is far behind Pillow's
            contenders[f"v2, {count} workers"] = epoch(torch_v2, linked, full, count)
        seconds = alternate_in_processes(chosen(contenders), rounds)
    for peer in best_of_each(seconds):
        yield ratio_row(work, seconds, peer, samples=samples)


training_recipe = partial(_compare, "two views, training recipe", False, 6)
byol = partial(_compare, "two views, BYOL's recipe", True, 4)
