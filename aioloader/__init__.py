"""An asyncio-native data loader for machine learning.

The names below are the whole public interface. The modules that define them are internal.
"""

from aioloader.collate.default import default_collate
from aioloader.collate.padding import PadCollate
from aioloader.datasets import synthetic
from aioloader.datasets.adapter import as_dataset
from aioloader.datasets.base import Dataset
from aioloader.datasets.concat import concat
from aioloader.datasets.streams.stream import Stream, mix
from aioloader.datasets.tensor import TensorDataset
from aioloader.display.show import show
from aioloader.distributed.data import from_ray, to_ray
from aioloader.errors import (
    AioloaderError,
    FormatError,
    OutageError,
    OutputMismatchError,
    SampleError,
    StorageError,
    TooManyErrors,
)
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
from aioloader.ingest.run import ingest
from aioloader.loader import DataLoader
from aioloader.sample import Audio, EncodedAudio, EncodedImage
from aioloader.sampling.buckets import BucketSampler
from aioloader.sampling.samplers import (
    BatchSampler,
    RandomSampler,
    SequentialSampler,
    WeightedRandomSampler,
)
from aioloader.saving.pipelines import from_json, to_json
from aioloader.saving.shards import save
from aioloader.storage.cache import DiskCache
from aioloader.storage.download import download
from aioloader.transforms.apply import Apply
from aioloader.transforms.arranging import Rename, Select
from aioloader.transforms.audio import (
    PadOrTrim,
    RandomGain,
    Resample,
    SpeedPerturb,
    TimeShift,
    ToMono,
)
from aioloader.transforms.builder import ImageAugmentation
from aioloader.transforms.choices import RandomApply, RandomChoice
from aioloader.transforms.colour import ColorJitter, Grayscale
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
    Pad,
    RandomCrop,
    RandomHorizontalFlip,
    RandomResizedCrop,
    RandomRotation,
    RandomVerticalFlip,
    Resize,
)
from aioloader.transforms.mixing import CutMix, MixUp
from aioloader.transforms.noise import AddNoise
from aioloader.transforms.numeric import Clip, MinMaxScale, OneHot
from aioloader.transforms.obscuring import GaussianBlur, RandomErasing
from aioloader.transforms.rand_augment import RandAugment
from aioloader.transforms.spectrograms import LogMel, SpecAugment
from aioloader.transforms.text import CharacterNoise, Lowercase, RandomWordDrop, RandomWordSwap
from aioloader.transforms.tokens import MaskTokens, Tokenize

__version__ = "0.1.0"

__all__ = [
    "IMAGENET_MEAN",
    "IMAGENET_STD",
    "Add",
    "AddNoise",
    "AioloaderError",
    "Apply",
    "Audio",
    "AudioFolder",
    "BatchSampler",
    "BucketSampler",
    "CenterCrop",
    "CharacterNoise",
    "Clip",
    "ColorJitter",
    "Compose",
    "CsvDataset",
    "CutMix",
    "DataLoader",
    "Dataset",
    "DiskCache",
    "Divide",
    "EncodedAudio",
    "EncodedImage",
    "Expression",
    "FormatError",
    "GaussianBlur",
    "Grayscale",
    "Hdf5Dataset",
    "ImageAugmentation",
    "ImageFolder",
    "JsonDataset",
    "LogMel",
    "Lowercase",
    "MaskTokens",
    "MinMaxScale",
    "MixUp",
    "MnistDataset",
    "MsgpackDataset",
    "Multiply",
    "Normalize",
    "NpyDataset",
    "OneHot",
    "OutageError",
    "OutputMismatchError",
    "Pad",
    "PadCollate",
    "PadOrTrim",
    "ParquetDataset",
    "RandAugment",
    "RandomApply",
    "RandomChoice",
    "RandomCrop",
    "RandomErasing",
    "RandomGain",
    "RandomHorizontalFlip",
    "RandomResizedCrop",
    "RandomRotation",
    "RandomSampler",
    "RandomVerticalFlip",
    "RandomWordDrop",
    "RandomWordSwap",
    "Rename",
    "Resample",
    "Resize",
    "SampleError",
    "Select",
    "SequentialSampler",
    "SpecAugment",
    "SpeedPerturb",
    "StorageError",
    "Stream",
    "Subtract",
    "TFRecordDataset",
    "TarDataset",
    "TensorDataset",
    "TextDataset",
    "TimeShift",
    "ToMono",
    "ToTensor",
    "TokenDataset",
    "Tokenize",
    "TooManyErrors",
    "UrlDataset",
    "WeightedRandomSampler",
    "as_dataset",
    "concat",
    "default_collate",
    "download",
    "from_json",
    "from_ray",
    "ingest",
    "load",
    "load_stream",
    "mix",
    "save",
    "show",
    "synthetic",
    "to_json",
    "to_ray",
]
