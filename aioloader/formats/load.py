"""`load` and `load_stream`: one call for any source."""

import inspect
from typing import Any

from aioloader import arguments
from aioloader.datasets.base import Dataset
from aioloader.formats import detection
from aioloader.formats.folders import ClassFolder
from aioloader.formats.layout.wanted import Wanted
from aioloader.formats.shared import sources
from aioloader.formats.shared.dataset import FormatDataset, Source
from aioloader.formats.shared.streaming import FileSource
from aioloader.storage.files import Files
from aioloader.storage.options import Options
from aioloader.streams.stream import Stream


def load(
    source: Source,
    *,
    format: str | None = None,
    split: str | None = None,
    config: str | None = None,
    **options: Any,
) -> Dataset:
    """The dataset for a path, folder, glob, `{000..099}` range, URL or list of them.

    `split` and `config` choose a part of a folder that has several, and `split="all"` joins its
    splits. `options` go to the format's class. It blocks only where it must look inside a folder
    or a file to choose the format, which `format` spares it.
    """
    wanted = Wanted.parse(split, config, options.get("layout", "auto"))
    options |= {k: v for k, v in {"split": split, "config": config}.items() if v is not None}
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
            "dtype=. If it is something else, pass format="
        )
    if not issubclass(kind, ClassFolder):
        return kind(entries, **options)
    if unknown := options.keys() - inspect.signature(kind).parameters.keys():
        raise TypeError(f"{kind.__name__} has no option {min(unknown)!r}")
    if len(entries) == 1 and not detection.by_name(entries[0]):
        return kind(entries[0], **options)
    return kind._of(entries, **options)


def load_stream(
    source: Source,
    *,
    format: str | None = None,
    shuffle: bool = False,
    background: bool = False,
    split: str | None = None,
    config: str | None = None,
    **options: Any,
) -> Stream:
    """As `load`, but read in one pass, with no scan first.

    `shuffle` takes the files in a new order in each epoch; `Stream.shuffle` then mixes the samples.
    `background` is for the async functions of later steps.
    """
    dataset = load(source, format=format, split=split, config=config, **options)
    if isinstance(dataset, FormatDataset):
        return Stream(FileSource(dataset, arguments.flag("shuffle", shuffle)), background)
    return dataset.stream(shuffle, background=background)
