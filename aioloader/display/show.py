"""`show`."""

from collections.abc import Hashable, Iterable, Mapping
from typing import Any

from numpy.typing import ArrayLike

from aioloader import arguments
from aioloader.codecs.audio import EncodedAudio
from aioloader.codecs.segments import EncodedSegment
from aioloader.display.figure import Figure
from aioloader.sample import Audio

_MOST_IMAGES = 32
_MOST_CLIPS = 8


def show(
    batch: Any,
    *,
    field: Hashable | list[Hashable] = None,
    classes: Iterable[Any] | Mapping[int, Any] | None = None,
    captions: Iterable[Any] | str | None = None,
    limit: int | None = None,
    columns: int | None = None,
    size: int = 160,
    mean: ArrayLike | None = None,
    std: ArrayLike | None = None,
    sample_rate: int | None = None,
) -> Figure:
    """Draw the images of a batch or a sample as a grid, or play its audio.

    A notebook shows it at once. Elsewhere, `save` the result as .png, .wav or .html. `limit` is 32
    images or 8 clips unless given. `mean` and `std` undo a `Normalize`, which is otherwise guessed.
    """
    from aioloader.display import contents, grid  # they import Pillow

    size = arguments.integer("size", size, minimum=1)
    limit, columns, sample_rate = (
        None if value is None else arguments.integer(name, value, minimum=1)
        for name, value in {"limit": limit, "columns": columns, "sample_rate": sample_rate}.items()
    )
    if (mean is None) != (std is None):
        raise ValueError("give both mean and std, as to Normalize, or neither")
    if isinstance(classes, str) or not isinstance(classes, Iterable | None):
        raise TypeError(f"classes must be a list or a dict of names, not {type(classes).__name__}")
    names = classes if classes is None or isinstance(classes, Mapping) else list(classes)

    found = contents.find(batch, field, limit or _MOST_IMAGES, sample_rate)
    values = (value for column in found.drawn.values() for value in column.first)
    if limit is None and any(
        isinstance(value, Audio | EncodedAudio | EncodedSegment) for value in values
    ):
        found = contents.find(batch, field, _MOST_CLIPS, sample_rate)
    words = grid.captions_of(found, captions, names)
    cells, remarks = grid.cells_of(found, size, mean, std)
    return grid.grid(cells, words, found.leading.total, remarks, columns)._drawn()
