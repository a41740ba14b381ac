"""An asyncio-native data loader for machine learning.

The names below are the whole public interface. The modules that define them are internal.
"""

from aioloader.collate.default import default_collate
from aioloader.collate.padding import PadCollate
from aioloader.datasets.adapter import as_dataset
from aioloader.datasets.base import Dataset
from aioloader.datasets.concat import concat
from aioloader.datasets.streams.stream import Stream, mix
from aioloader.datasets.tensor import TensorDataset
from aioloader.errors import AioloaderError, FormatError, SampleError, StorageError, TooManyErrors
from aioloader.formats.image_folder import ImageFolder
from aioloader.formats.urls import UrlDataset
from aioloader.loader import DataLoader
from aioloader.sample import Audio, EncodedAudio, EncodedImage
from aioloader.sampling.samplers import (
    BatchSampler,
    RandomSampler,
    SequentialSampler,
    WeightedRandomSampler,
)
from aioloader.storage.cache import DiskCache
from aioloader.storage.download import download
from aioloader.transforms.apply import Apply
from aioloader.transforms.compose import Compose
from aioloader.transforms.elementwise import (
    IMAGENET_MEAN,
    IMAGENET_STD,
    Add,
    Divide,
    Expression,
    Multiply,
    Normalize,
    Subtract,
    ToTensor,
)
from aioloader.transforms.geometry import (
    CenterCrop,
    RandomCrop,
    RandomHorizontalFlip,
    RandomResizedCrop,
    Resize,
)

__version__ = "0.1.0"

__all__ = [
    "IMAGENET_MEAN",
    "IMAGENET_STD",
    "Add",
    "AioloaderError",
    "Apply",
    "Audio",
    "BatchSampler",
    "CenterCrop",
    "Compose",
    "DataLoader",
    "Dataset",
    "DiskCache",
    "Divide",
    "EncodedAudio",
    "EncodedImage",
    "Expression",
    "FormatError",
    "ImageFolder",
    "Multiply",
    "Normalize",
    "PadCollate",
    "RandomCrop",
    "RandomHorizontalFlip",
    "RandomResizedCrop",
    "RandomSampler",
    "Resize",
    "SampleError",
    "SequentialSampler",
    "StorageError",
    "Stream",
    "Subtract",
    "TensorDataset",
    "ToTensor",
    "TooManyErrors",
    "UrlDataset",
    "WeightedRandomSampler",
    "as_dataset",
    "concat",
    "default_collate",
    "download",
    "mix",
]
