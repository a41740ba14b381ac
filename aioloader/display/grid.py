"""A batch's contents as a grid with a cell for each sample."""

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from aioloader.codecs.decode import decode_sample
from aioloader.display import clips, markup, pictures
from aioloader.display.captions import Classes, caption
from aioloader.display.clips import Clip
from aioloader.display.contents import Contents
from aioloader.display.figure import Figure
from aioloader.display.overlays import Overlay, Style
from aioloader.display.pictures import Picture
from aioloader.sample import Audio, Encoded

_GAP = 10
_NARROWEST_CELL = 72

Cell = list[Picture | Clip]


def cells_of(
    contents: Contents, size: int, mean: Any, std: Any, style: Style
) -> tuple[list[Cell], list[str]]:
    """Also gives remarks on what was done to the values."""
    cells: list[Cell] = [[] for _ in contents.leading.first]
    remarks = []
    for name, column in contents.drawn.items():
        images = {}
        for row, stored in enumerate(column.first):
            value = decode_sample(stored) if isinstance(stored, Encoded) else stored
            if isinstance(value, Audio):
                cells[row].append(Clip(value))
            elif value is not None:
                images[row] = pictures.channels_last(value)
        overlays = {
            row: Overlay(contents, name, row, image, style) for row, image in images.items()
        }
        images = {row: overlay.image for row, overlay in overlays.items()}
        scale = pictures.scale_for(list(images.values()), mean, std)
        for row, image in images.items():
            cells[row].append(Picture(image, scale, size, overlays[row].painter))
            remarks += overlays[row].remarks
        remarks.append(scale.remark)
        if not all(np.isfinite(image).all() for image in images.values()):
            remarks.append("some values are NaN or infinite")
    return cells, list(dict.fromkeys(filter(None, remarks)))


def captions_of(contents: Contents, given: Any, classes: Classes) -> list[str]:
    count = len(contents.leading.first)
    if given is None:
        found = [contents.values_of(contents.fields[name]) for name in contents.caption_fields()]
    elif isinstance(given, str):
        found = [contents.values_of(contents.fields[given]) if given in contents.fields else None]
        if found[0] is None:
            raise ValueError(
                f"captions={given!r} names no field with a value for each sample. The fields are "
                f"{list(contents.fields)}, and captions of your own go in a list"
            )
    elif isinstance(given, Iterable):
        listed, total = list(given), contents.total
        if not count <= len(listed) <= total:
            raise ValueError(f"there are {total} samples, but {len(listed)} captions")
        found = [listed]
    else:
        raise TypeError(f"captions must be a list or a field's name, not {type(given).__name__}")
    columns = [column for column in found if column is not None]
    return [
        "\n".join(filter(None, (caption(column[row], classes) for column in columns)))
        for row in range(count)
    ]


def grid(
    cells: list[Cell], captions: list[str], total: int, remarks: list[str], columns: int | None
) -> Figure:
    images = [[part for part in cell if isinstance(part, Picture)] for cell in cells]
    sounds = [part for cell in cells for part in cell if isinstance(part, Clip)]
    files: dict[str, Callable[[], bytes]] = {}
    if any(images):
        for ending, kind in {".png": "PNG", ".jpg": "JPEG", ".jpeg": "JPEG"}.items():
            files[ending] = functools.partial(pictures.sheet, images, captions, columns, kind)
    if sounds:
        files[".wav"] = functools.partial(clips.wav, sounds)

    noun = "clip" if not any(images) else "image" if max(map(len, cells)) == 1 else "sample"
    summary = f"{len(cells)} of " * (len(cells) < total) + f"{total:,} {noun}{'s' * (total != 1)}"
    width = max(_NARROWEST_CELL, *(sum(part.width + 2 for part in cell) - 2 for cell in cells))
    layout = f"grid-template-columns:repeat({columns or 'auto-fill'},{width}px);gap:{_GAP}px"
    figures = "".join(map(_figure, cells, captions))
    html = f'<div style="display:grid;{layout}">{figures}</div>'
    return Figure(summary, markup.block(html + markup.note("; ".join([summary, *remarks]))), files)


def _figure(cell: Sequence[Picture | Clip], words: str) -> str:
    parts = "".join(part.html() for part in cell)
    return (
        '<figure style="margin:0"><div style="display:flex;gap:2px;align-items:flex-start">'
        f'{parts}</div><figcaption style="white-space:pre-line;overflow-wrap:anywhere;'
        f'font-size:12px">{markup.escaped(words)}</figcaption></figure>'
    )
