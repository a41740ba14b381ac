"""torchvision's `ImageFolder` as a dataset of ours, where that changes nothing but the speed."""

import functools
import os
import sys
from typing import Any

import torch
from torch.utils import data

from aioloader.codecs.as_pillow import ImageAsPillowOpens
from aioloader.datasets.base import Dataset
from aioloader.datasets.concat import Concatenation
from aioloader.datasets.files import FileDataset
from aioloader.integrations.torch.steps import Untranslatable, translated_steps
from aioloader.storage.options import Options
from aioloader.transforms.compose import Compose

__all__ = ["Untranslatable", "translated_dataset"]

# These only seed the workers' generators.
_SEEDING_FUNCTIONS = {
    "lightning.fabric.utilities.seed.pl_worker_init_function",
    "lightning_fabric.utilities.seed.pl_worker_init_function",
    "transformers.trainer_utils.seed_worker",
}


class _Files(FileDataset[list[Any]]):
    """torchvision's own list of paths and labels."""

    def __init__(self, samples: list[Any]) -> None:
        super().__init__(Options(), None, remote=False)
        self._index = self._samples = list(samples)

    def __len__(self) -> int:
        return len(self._samples)

    def _location_of(self, index: int) -> str:
        return os.fsdecode(self._samples[index][0])

    def _sample_from(self, index: int, data: bytes) -> Any:
        return ImageAsPillowOpens(data), self._samples[index][1]


def translated_dataset(loader: Any) -> Dataset:
    """Made anew for each epoch, since scripts change a dataset's transform between them."""
    if not loader.translate:
        raise Untranslatable("translate=False was passed")
    dataset = _translated(loader.dataset)
    if loader.batch_sampler is None:
        raise Untranslatable("batch_size is None")
    if loader.collate_fn is not data.default_collate:
        raise Untranslatable("the loader has a collate_fn")
    if not _only_seeds(loader.worker_init_fn):
        raise Untranslatable("the loader has a worker_init_fn, which may change the dataset")
    if torch.get_default_dtype() != torch.float32:
        raise Untranslatable("torch's default dtype is not float32")
    return dataset


def _only_seeds(function: Any) -> bool:
    while isinstance(function, functools.partial):
        function = function.func
    name = f"{getattr(function, '__module__', '')}.{getattr(function, '__qualname__', '')}"
    return function is None or name in _SEEDING_FUNCTIONS


def _translated(dataset: Any) -> Dataset:
    kind, torchvision = type(dataset), sys.modules.get("torchvision")
    if kind is data.ConcatDataset:
        return Concatenation(list(map(_translated, dataset.datasets)), check_classes=False)
    if kind is data.Subset:
        whole, indices = _translated(dataset.dataset), dataset.indices
        try:
            view = whole.subset(indices.tolist() if torch.is_tensor(indices) else indices)
            len(view)
        except (IndexError, TypeError, ValueError) as error:
            raise Untranslatable(f"the Subset's indices are unusual ({error})") from None
        return view
    if torchvision is None or kind is not torchvision.datasets.ImageFolder:
        raise Untranslatable(f"{kind.__name__} is not torchvision's ImageFolder")
    folder = torchvision.datasets.folder
    is_default = (
        dataset.loader is folder.default_loader and torchvision.get_image_backend() == "PIL"
    )
    if not is_default and dataset.loader is not folder.pil_loader:
        raise Untranslatable("the ImageFolder has a loader of its own")
    if dataset.target_transform is not None:
        raise Untranslatable("the ImageFolder has a target_transform")
    steps = translated_steps(dataset.transform)
    if not all(type(label) is int for _, label in dataset.samples):
        raise Untranslatable("the ImageFolder's labels are not plain integers")
    return _Files(dataset.samples).transform(Compose(steps).on(0))
