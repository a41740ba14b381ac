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
from aioloader.formats.arrays import NpyDataset, TokenDataset
from aioloader.formats.audio_folder import AudioFolder
from aioloader.formats.csv.dataset import CsvDataset
from aioloader.formats.hdf5 import Hdf5Dataset
from aioloader.formats.image_folder import ImageFolder
from aioloader.formats.json import JsonDataset
from aioloader.formats.load import load, load_stream
from aioloader.formats.msgpack import MsgpackDataset
from aioloader.formats.parquet.dataset import ParquetDataset
from aioloader.formats.parquet.mnist import MnistDataset
from aioloader.formats.tar.dataset import TarDataset
from aioloader.formats.text import TextDataset
from aioloader.formats.tfrecord import TFRecordDataset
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
    "AudioFolder",
    "BatchSampler",
    "CenterCrop",
    "Compose",
    "CsvDataset",
    "DataLoader",
    "Dataset",
    "DiskCache",
    "Divide",
    "EncodedAudio",
    "EncodedImage",
    "Expression",
    "FormatError",
    "Hdf5Dataset",
    "ImageFolder",
    "JsonDataset",
    "MnistDataset",
    "MsgpackDataset",
    "Multiply",
    "Normalize",
    "NpyDataset",
    "PadCollate",
    "ParquetDataset",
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
    "TFRecordDataset",
    "TarDataset",
    "TensorDataset",
    "TextDataset",
    "ToTensor",
    "TokenDataset",
    "TooManyErrors",
    "UrlDataset",
    "WeightedRandomSampler",
    "as_dataset",
    "concat",
    "default_collate",
    "download",
    "load",
    "load_stream",
    "mix",
]
