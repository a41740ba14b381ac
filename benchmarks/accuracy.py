"""What the fast decode costs in pixels and in predictions, against torchvision."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

import aioloader as al
from benchmarks.harness import Row

_MODEL = "hf_hub:timm/resnet18.a1_in1k"


def against_torchvision(folder: Path) -> Iterator[Row]:
    import timm
    import torch
    from torchvision import datasets
    from torchvision import transforms as tv

    finish = al.ToTensor(), al.Normalize(al.IMAGENET_MEAN, al.IMAGENET_STD)
    ours = al.ImageFolder(folder).transform(
        al.Compose([al.Resize(256), al.CenterCrop(224), *finish])
    )
    their_finish = tv.ToTensor(), tv.Normalize(al.IMAGENET_MEAN, al.IMAGENET_STD)
    theirs = datasets.ImageFolder(
        folder, tv.Compose([tv.Resize(256), tv.CenterCrop(224), *their_finish])
    )
    model = timm.create_model(_MODEL, pretrained=True).eval()
    grey_levels = 255 * np.reshape(al.IMAGENET_STD, (3, 1, 1))

    differences, agreements = [], []
    batches = zip(al.DataLoader(ours, 50), torch.utils.data.DataLoader(theirs, 50), strict=True)
    for batch, (expected, _) in batches:
        differences += list((abs(batch["image"] - expected.numpy()) * grey_levels).mean((1, 2, 3)))
        with torch.no_grad():
            classes = model(torch.from_numpy(batch["image"])).argmax(1)
            agreements += (classes == model(expected).argmax(1)).tolist()

    worst = f"worst photo {max(differences):.2f}"
    yield Row("grey levels from torchvision", worst, np.mean(differences))
    agreed = f"{sum(agreements)} of {len(agreements)} photos"
    yield Row("same ResNet-18 class, %", agreed, 100 * np.mean(agreements))
