"""Finding the series in a dataset: the runs of rows that follow one another in one file."""

import logging
from typing import Any

import numpy as np

from aioloader.datasets.exploring.columns import fields_of, known_media, read_columns, samples
from aioloader.datasets.exploring.scan import Scan
from aioloader.sample import Array, Indices

logger = logging.getLogger("aioloader")


def edges_of_series(scan: Scan) -> Indices:
    """A series ends with its file, or with its part of a concatenation."""
    starts = []
    for route, places, rows in scan.shares():
        files = route.source._edges_of_files(len(route.source)).searchsorted(rows, "right")
        for run in np.split(np.arange(len(rows)), np.flatnonzero(np.diff(files)) + 1):
            steps = np.diff(rows[run])
            faults = (np.diff(places[run]) != 1) | (steps != steps[:1]) | (steps == 0)
            if faults.any():
                before, after = places[run][faults.argmax() :][:2]
                raise ValueError(
                    "windows needs rows that are in order and evenly spaced, and this view "
                    f"shuffles them or leaves some out, as between its samples {before} and "
                    f"{after}. Make the windows first and then split or filter them, or join the "
                    "series with al.concat([dataset[a:b], ...])"
                )
            starts += places[run[:1]].tolist()
    return np.array([*sorted(starts), scan.length])


def count_windows(edges: Indices, span: int, stride: int) -> Indices:
    lengths = np.diff(edges)
    counts: Indices = np.maximum(0, (lengths - span) // stride + 1)
    if not counts.any():
        raise ValueError(
            f"a window and its horizon take {span:,} rows, and the longest series has "
            f"{lengths.max(initial=0):,}. Each file, and each part of a concatenation, is a series"
        )
    if short := int((counts == 0).sum()):
        message = "%d of %d series have under %d rows, and so give no window."
        logger.warning(message, short, len(counts), span)
    return counts


def read_series(scan: Scan) -> Any:
    """All the samples as one, with an array in the place of each value."""
    shares = scan.shares()
    for route, *_ in shares:
        if route.chain.random:
            raise ValueError(
                "windows reads each row once, so a random step would draw only once. Put "
                "transform() after windows()"
            )
        if route.source._arrays_of_samples() is None and (media := known_media(route)):
            raise ValueError(
                f"windows keeps all rows in memory, and {media[0]!r} holds images, audio or video. "
                "Choose the other fields first, with transform(al.Select(...))"
            )
    (route, _, rows), *others = shares
    arrays = route.source._arrays_of_samples()
    if arrays is not None and not (others or route.all_steps()):  # a memory map stays mapped
        step = int(rows[1] - rows[0]) if len(rows) > 1 else 1
        fields = fields_of(arrays).items()
        return like(arrays, {name: array[rows[0] : rows[-1] + 1 : step] for name, array in fields})
    firsts = [
        sample for share in shares for _, some in samples(scan, share.part(0, 1)) for sample in some
    ]
    names = dict.fromkeys(name for sample in firsts for name in fields_of(sample))
    return like(firsts[0], read_columns(scan, list(names)))


def like(sample: Any, fields: dict[Any, Array | list[Any]] | dict[Any, Array]) -> Any:
    """`fields` as a dict, a tuple or a bare value, whichever `sample` is."""
    if fields_of(sample) is sample:
        return fields
    if isinstance(sample, tuple):
        return getattr(sample, "_make", tuple)(fields.values())
    return next(iter(fields.values()))
