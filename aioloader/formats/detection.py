"""Which format a source is: by its names where they tell, and otherwise by looking."""

import contextlib
import random
import re
from collections import Counter
from collections.abc import Sequence

from aioloader.errors import FormatError, SourceNotFoundError, StorageError
from aioloader.formats import hdf5, metadata, tfrecord
from aioloader.formats.arrays import NpyDataset, TokenDataset
from aioloader.formats.arrow.dataset import ArrowDataset
from aioloader.formats.audio_folder import AudioFolder
from aioloader.formats.csv.dataset import CsvDataset
from aioloader.formats.folders import ClassFolder
from aioloader.formats.image_folder import ImageFolder
from aioloader.formats.json import JsonDataset
from aioloader.formats.layout import refusals, side_files
from aioloader.formats.layout.wanted import Wanted
from aioloader.formats.megatron import MegatronDataset
from aioloader.formats.msgpack import MsgpackDataset
from aioloader.formats.npz import NpzDataset
from aioloader.formats.parquet.dataset import ParquetDataset
from aioloader.formats.parquet.mnist import MnistDataset
from aioloader.formats.shared import sources
from aioloader.formats.shared.dataset import FormatDataset
from aioloader.formats.tar.dataset import TarDataset
from aioloader.formats.text import TextDataset
from aioloader.formats.videos.folder import VideoFolder
from aioloader.formats.zarr import nodes
from aioloader.formats.zarr.dataset import ZarrDataset
from aioloader.formats.zip.archive import Archive
from aioloader.formats.zip.folders import zips_at
from aioloader.storage import contents, locations, patterns
from aioloader.storage.files import Files
from aioloader.storage.router import Storage
from aioloader.storage.transport import InterruptedTransfer

BUILT_IN: dict[str, type[FormatDataset] | type[ClassFolder]] = {
    "parquet": ParquetDataset,
    "arrow": ArrowDataset,
    "csv": CsvDataset,
    "json": JsonDataset,
    "text": TextDataset,
    "npy": NpyDataset,
    "npz": NpzDataset,
    "hdf5": hdf5.Hdf5Dataset,
    "zarr": ZarrDataset,
    "tfrecord": tfrecord.TFRecordDataset,
    "msgpack": MsgpackDataset,
    "tar": TarDataset,
    "images": ImageFolder,
    "audio": AudioFolder,
    "video": VideoFolder,
    "tokens": TokenDataset,
    "megatron": MegatronDataset,
    "mnist": MnistDataset,
}
FORMATS = dict(BUILT_IN)
"""With those that `register_format` has added, which come last."""
_MEDIA = ("images", "audio", "video")
_OFTEN_INCIDENTAL = {*_MEDIA, "npy", "tokens", "arrow", "npz"}
_FEW = 2
_SIDECARS = ("csv", "json", "text")
_CLEAR_MAJORITY = 0.9
_FILES_JUDGED = 10_000
_MAGIC = {
    "parquet": re.compile(rb"PAR1"),
    "arrow": re.compile(rb"ARROW1\0\0|\xff{4}...\0\x10\0\0\0", re.DOTALL),
    "npy": re.compile(rb"\x93NUMPY"),
    "hdf5": re.compile(re.escape(hdf5.MAGIC)),
    "tar": re.compile(rb".{257}ustar", re.DOTALL),
    "json": re.compile(rb'(\xef\xbb\xbf)?\s*(\[\s*)?\{\s*"'),
}


def _advice() -> str:
    return f"Pass format=, one of {', '.join(FORMATS)}"


def by_name(location: str) -> str | None:
    name = sources.name_of(location)
    return next((kind for kind, dataset in FORMATS.items() if dataset._claims(name)), None)


def by_names(entries: Sequence[str]) -> str | None:
    """With no I/O. None where they don't tell."""
    kinds = {by_name(entry) for entry in entries}
    if len(named := sorted(filter(None, kinds))) > 1:
        raise ValueError(
            f"the files are of several formats: {', '.join(named)}. Load each by itself, and join "
            "them with al.concat or al.mix"
        )
    return named[0] if named else None


def by_looking(files: Files, entry: str, wanted: Wanted, alone: bool) -> str:
    """By the first entry of a source, which may be `alone` in it. It blocks."""
    if zips := zips_at(files, entry):
        return _of_zip(Archive(files.open(zips[0])))
    try:
        return _by_files(files, entry, wanted, alone)
    except InterruptedTransfer:
        raise
    except (FormatError, StorageError):
        # Asked last, since it takes more requests: listings hide the metadata of Zarr 2.
        with contextlib.suppress(FormatError, StorageError, ValueError):
            if nodes.is_only_zarr(files, entry, _is_data):
                return "zarr"
        raise


def _is_data(path: str) -> bool:
    return by_name(path) not in (None, "video") and not side_files.may_be(path)


def _of_zip(archive: Archive) -> str:
    paths = [path for path in archive.paths() if not path.endswith("/")]
    if len(paths) > _FILES_JUDGED:  # a stride could meet only the notes beside each image
        paths = random.Random(0).sample(paths, _FILES_JUDGED)
    counts = Counter(filter(None, map(by_name, paths := _without_side_files(paths))))
    rivals, name = _rivals(_without_stray_videos(counts), paths), archive.file.name
    for kind in _MEDIA:
        if rivals[kind] and rivals[kind] >= _CLEAR_MAJORITY * rivals.total():
            return kind
    found = ", ".join(f"{count} of {kind}" for kind, count in counts.most_common())
    raise FormatError(
        f"{name} is a zip, which is read in place if it is of images or of clips. Of data files it "
        f'holds {found or "none"}. Pass format="images", "audio" or "video", name tables as '
        f'in "zip://*.csv::{name}", or unpack it with al.download(..., extract=True)'
    )


def _by_files(files: Files, entry: str, wanted: Wanted, alone: bool) -> str:
    paths = _some_files(files, entry, wanted, alone)
    counts = _counts_by_name(paths)
    if not counts or paths == [entry]:
        unnamed = [path for path in paths if not sources.has_ending(sources.name_of(path))]
        if not paths:
            raise SourceNotFoundError(f"found no data files in {locations.shown(entry)}")
        return _by_content(files, (unnamed or paths)[0])
    rivals = _rivals(counts, paths)
    [(kind, count)] = rivals.most_common(1)
    if count < _CLEAR_MAJORITY * rivals.total():
        found = ", ".join(f"{count} of {kind}" for kind, count in counts.most_common())
        raise FormatError(
            f"{locations.shown(entry)} holds files of several formats: {found}. Choose some by a "
            f"pattern such as *.csv. Or: {_advice()}"
        )
    return kind


def _counts_by_name(paths: list[str]) -> Counter[str]:
    """Other formats' shards have `.idx` files too, and their statistics may be in a `.npz`."""
    counts, present = Counter(filter(None, map(by_name, paths))), set(paths)
    pairs = sum(path.endswith(".idx") and f"{path[:-3]}bin" in present for path in paths)
    counts["megatron"] = pairs
    counts["tokens"] -= pairs
    counts = _without_stray_videos(+counts)
    if 2 * counts["npz"] <= counts.total() or (+counts).keys() - {"npz", *_SIDECARS}:
        del counts["npz"]
    return +counts


def _without_stray_videos(counts: Counter[str]) -> Counter[str]:
    """Videos are the data only where nothing else may be: tables and shards often refer to them."""
    videos, others = counts["video"], Counter(counts)
    del others["video"]
    main = Counter({kind: count for kind, count in others.items() if kind not in _SIDECARS})
    few = videos <= _FEW and (others["csv"] or others["json"])
    outnumbered = 2 * videos < max(others.values(), default=0)
    clear = main.keys() <= _OFTEN_INCIDENTAL and videos >= _CLEAR_MAJORITY * (videos + main.total())
    return counts if clear and not (few or outnumbered) else others


def _rivals(counts: Counter[str], paths: list[str]) -> Counter[str]:
    """The formats that may be a folder's data, and not notes, labels or plots beside it."""
    main = Counter({kind: count for kind, count in counts.items() if kind not in _SIDECARS})
    beside = counts - main
    if not main:
        return Counter(
            {kind: n for kind, n in beside.items() if kind != "text" or len(beside) == 1}
        )
    if not main.keys() <= _OFTEN_INCIDENTAL:
        return main
    tables = Counter({kind: beside[kind] for kind in ("csv", "json") if beside[kind]})
    if 2 * main.total() < max(beside.values(), default=0):
        return tables or beside
    folders = {locations.folder_of(path) for path in paths if by_name(path) in main}
    beside_tables = any(locations.folder_of(p) in folders for p in paths if by_name(p) in tables)
    return main + tables if main.total() <= _FEW and beside_tables else main


def _some_files(files: Files, entry: str, wanted: Wanted, alone: bool) -> list[str]:
    """Without what would mislead: side files, metadata beside media, and other configs' files."""
    paths = sources.expand(files, entry)
    if not files.call(lambda storage: sources.is_folder(storage, paths[0])):
        return paths if paths == [entry] else _without_side_files(paths)
    folder, listed = paths[0], files.call(lambda storage: _first_files(storage, paths[0]))
    if len(listed) >= _FILES_JUDGED and wanted.config is not None:  # its files may come later
        listed = sorted(files.call(lambda storage: patterns.list_all(storage, folder)))
    if not wanted.v1:
        stores = sources.stores_at(folder, listed)
        outside = [path for path in listed if not path.startswith(tuple(stores))]
        has_own = any(by_name(p) not in (None, "video") for p in _without_side_files(outside))
        refusals.refuse_stores(locations.shown(folder), stores, () if has_own else listed)
        listed = outside
        if wanted.chooses or (alone and paths == [entry]):
            config = sources.config_of(files, folder, listed, wanted)
            listed = config.among(listed) or listed
    return [locations.join(folder, path) for path in _without_side_files(listed)]


async def _first_files(storage: Storage, folder: str) -> list[str]:
    paths: list[str] = []
    async with contextlib.aclosing(storage.list(folder)) as pages:
        while len(paths) < _FILES_JUDGED and (page := await anext(pages, None)) is not None:
            paths += page
    return sorted(paths)


def _without_side_files(paths: list[str]) -> list[str]:
    known = [path for path in paths if not side_files.is_known(path)]
    data = [path for path in known if not side_files.may_be(path)] or known
    rest = [path for path in data if sources.name_of(path) not in metadata.READERS]
    has_media = len(rest) < len(data) and any(by_name(p) in _MEDIA for p in rest)
    return rest if has_media else data


def _by_content(files: Files, location: str) -> str:
    file = files.open(location, 4096)
    file.refuse_pointer()
    head = file.head
    if compression := contents.compression_of(head):
        head = contents.first_bytes(
            contents.decompressed(file.chunks(), compression, file.name), 4096
        )
    for kind, magic in _MAGIC.items():
        if magic.match(head):
            return kind
    if (head[5:8] == bytes(3) and tfrecord.starts_with_record(head)) or tfrecord.is_zlib(head):
        return "tfrecord"
    raise FormatError(
        f"can't tell the format of {file.name} from its name or its content. {_advice()}"
    )


def name_of_format(dataset: object) -> str:
    built_in = (name for name, kind in BUILT_IN.items() if type(dataset) is kind)
    return next(built_in, None) or str(getattr(dataset, "_format", type(dataset).__name__))
