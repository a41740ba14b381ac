"""`aioloader inspect`."""

import argparse
import asyncio
import json
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

import aioloader as al
from aioloader.cli import sources
from aioloader.codecs.decode import decode_sample
from aioloader.codecs.video.frames import decode_frames
from aioloader.errors import describe
from aioloader.formats.detection import name_of_format
from aioloader.runtime import loops
from aioloader.runtime.threads import shared_pool
from aioloader.sample import map_values, measure
from aioloader.stages.links import with_links_fetched

SUMMARY = "show a source's format, length, fields and first rows, and find the samples that fail"

_WIDEST_VALUE = 60
_MOST_ITEMS = 8
_CHECKED_AT_ONCE = 64


class _VideoShape(NamedTuple):
    shape: tuple[int, ...]


def configure(parser: argparse.ArgumentParser) -> None:
    parser.description = SUMMARY
    parser.add_argument("source", metavar="SOURCE", help=sources.SOURCE_HELP)
    parser.add_argument("--rows", type=int, default=5, metavar="N", help="default: 5")
    parser.add_argument(
        "--check", action="store_true", help="read and decode every sample; fail if any does"
    )
    sources.configure(parser)
    parser.set_defaults(run=_run)


def _run(options: argparse.Namespace) -> None:
    dataset = sources.open_source(options.source, options)
    length, fields = len(dataset), dataset.fields
    first = list(_samples(dataset, range(min(length, options.rows))))
    good = [sample for sample in first if isinstance(sample, Mapping)]
    report: dict[str, Any] = {
        "format": name_of_format(dataset),
        "class": type(dataset).__name__,
        "length": length,
        "fields": {str(name): _kind([row.get(name) for row in good]) for name in fields},
        "classes": getattr(dataset, "classes", None) or None,
        "rows": [_row(sample) for sample in first],
    }
    if not options.json:
        _print(report)
    failures = []
    for failure in _failures(dataset) if options.check else ():
        failures.append(failure)
        if not options.json:
            print(sources.printable("sample {index} ({key}): {error}".format(**failure)))
    if options.json:
        print(json.dumps(report | ({"failures": failures} if options.check else {}), indent=2))
    elif options.check and not failures:
        print(f"all {length:,} samples were read")
    if failures:
        raise al.FormatError(f"{len(failures):,} of {length:,} samples failed")


def _samples(dataset: al.Dataset, indices: range) -> Iterator[Any]:
    """Decoded, with an exception in place of each that fails."""
    parts = (indices[n : n + _CHECKED_AT_ONCE] for n in range(0, len(indices), _CHECKED_AT_ONCE))
    for part in parts:
        yield from loops.block_on(loops.background.loop, _read(dataset, part))


async def _read(dataset: al.Dataset, indices: range) -> list[Any]:
    async def finish(sample: Any) -> Any:
        if isinstance(sample, Exception) or not measure(sample)[1]:
            return sample
        return await shared_pool.run(map_values, await with_links_fetched(sample), _decoded)

    return await asyncio.gather(*map(finish, await dataset.read(indices)), return_exceptions=True)


def _decoded(value: Any) -> Any:
    """A video's frames are dropped as they come, since they may not fit in memory together."""
    if not isinstance(value, al.EncodedVideo):
        return decode_sample(value)
    index = value._index()
    decode_frames(value._source(), index, np.arange(len(index)), lambda *_: None)
    return _VideoShape((len(index), index.height, index.width, 3))


def _failures(dataset: al.Dataset) -> Iterator[dict[str, Any]]:
    for index, sample in enumerate(_samples(dataset, range(len(dataset)))):
        if isinstance(sample, Exception):
            key = str(dataset._key_of_sample(index))
            yield {"index": index, "key": key, "error": describe(sample).removeprefix(f"{key}: ")}


def _kind(values: list[Any]) -> str:
    value = next((value for value in values if value is not None), None)
    if isinstance(value, al.Audio):
        return f"audio {value.samples.shape} at {value.sample_rate} Hz"
    if isinstance(value, al.Video | _VideoShape):
        return f"video {value.shape}"
    if isinstance(value, np.ndarray):
        return f"{value.dtype} {value.shape}"
    return "unknown" if value is None else type(value).__name__


def _row(sample: Any) -> dict[str, str] | str:
    if isinstance(sample, Exception):
        return f"failed: {describe(sample)}"
    return {str(name): _brief(value) for name, value in sample.items()}


def _brief(value: Any) -> str:
    is_media = isinstance(value, al.Audio | al.Video | _VideoShape)
    if is_media or (isinstance(value, np.ndarray) and value.size > _MOST_ITEMS):
        return f"<{_kind([value])}>"
    if isinstance(value, np.ndarray | np.number):
        return " ".join(str(value).split())
    if isinstance(value, list):
        text = (
            f"[{', '.join(map(_brief, value[:_MOST_ITEMS]))}{', ...' * (len(value) > _MOST_ITEMS)}]"
        )
    else:
        text = repr(value[:_WIDEST_VALUE] if isinstance(value, str | bytes) else value)
    return text if len(text) <= _WIDEST_VALUE else text[: _WIDEST_VALUE - 3] + "..."


def _print(report: dict[str, Any]) -> None:
    lines = [f"format: {report['format']} ({report['class']})", f"length: {report['length']}"]
    lines += ["fields:", *(f"  {name}: {kind}" for name, kind in report["fields"].items())]
    if classes := report["classes"]:
        lines.append(f"classes: {len(classes)}: {_brief(list(classes))}")
    lines += ["first rows:"] * bool(report["rows"])
    for index, row in enumerate(report["rows"]):
        cells = row if isinstance(row, str) else ", ".join(map("=".join, row.items()))
        lines.append(f"  {index}: {cells}")
    print("\n".join(map(sources.printable, lines)))
