"""`load` and `load_stream`: one call for any source."""

import inspect
from typing import Any, Protocol, Unpack

from aioloader import arguments
from aioloader.datasets.base import Dataset
from aioloader.datasets.frames import is_table
from aioloader.formats import detection
from aioloader.formats.folders import ClassFolder
from aioloader.formats.frames import load_frame
from aioloader.formats.layout.wanted import Wanted
from aioloader.formats.load_options import LoadOptions
from aioloader.formats.shared import sources
from aioloader.formats.shared.dataset import FormatDataset, Source
from aioloader.formats.shared.streaming import FileSource
from aioloader.storage.files import Files
from aioloader.storage.options import Options
from aioloader.streams.stream import Stream


class Frame(Protocol):
    """A pandas, polars or Arrow table."""

    @property
    def shape(self) -> tuple[int, int]: ...


def load(
    source: Source | Frame,
    *,
    format: str | None = None,
    split: str | None = None,
    config: str | None = None,
    **options: Unpack[LoadOptions],
) -> Dataset:
    """The dataset for a path, folder, glob, `{000..099}` range, URL or list of them.

    It blocks only where it must look inside a folder or a file to choose the format.

    Args:
        source: Where the files are: on disk, on the web, in a bucket or on the Hub. Or a
            pandas, polars or Arrow table in memory.
        format: A name such as "csv" or "parquet". By default, the files decide.
        split: The split to give, of a folder that has several. "all" joins them.
        config: The config to give, of a folder whose README lists several.
        **options: Those of the format's class, such as `columns`, `cache` or `storage_options`.
    """
    wanted = Wanted.parse(split, config, options.get("layout", "auto"))
    part = {k: v for k, v in {"split": split, "config": config}.items() if v is not None}
    given: dict[str, Any] = {**options, **part}
    if is_table(source):
        return load_frame(source, **given, **({"format": format} if format else {}))
    entries = sources.parse(source)
    if format is None and "sequence_length" in options:
        format = "tokens"
    format = format or detection.by_names(entries)
    if format is None:
        files = Files(Options.parse(options.get("storage_options")), options.get("cache"))
        format = detection.by_looking(files, entries[0], wanted, len(entries) == 1)
    kind = detection.FORMATS[arguments.choice("format", format, detection.FORMATS)]
    if format == "tokens" and "sequence_length" not in options:
        raise TypeError(
            f"{sources.shown(entries)} is taken for tokens, which need sequence_length= and "
            "dtype=. For Megatron's documents, give its .idx. If it is something else, pass format="
        )
    if not issubclass(kind, ClassFolder):
        return kind(entries, **given)
    if unknown := given.keys() - inspect.signature(kind).parameters.keys():
        raise TypeError(f"{kind.__name__} has no option {min(unknown)!r}")
    if len(entries) == 1 and not detection.by_name(entries[0]):
        return kind(entries[0], **given)
    return kind._of(entries, **given)


def load_stream(
    source: Source | Frame,
    *,
    format: str | None = None,
    shuffle: bool = False,
    background: bool = False,
    split: str | None = None,
    config: str | None = None,
    **options: Unpack[LoadOptions],
) -> Stream:
    """As `load`, but read in one pass, with no scan first.

    `shuffle` takes the files in a new order in each epoch; `Stream.shuffle` then mixes the samples.
    `background` is for the async functions of later steps.
    """
    dataset = load(source, format=format, split=split, config=config, **options)
    if isinstance(dataset, FormatDataset):
        return Stream(FileSource(dataset, arguments.flag("shuffle", shuffle)), background)
    return dataset.stream(shuffle, background=background)
