"""`show`."""

import itertools
from collections.abc import Hashable, Iterable, Mapping
from typing import Any, get_args

from numpy.typing import ArrayLike

from aioloader import arguments
from aioloader.codecs.audio import EncodedAudio
from aioloader.codecs.segments import EncodedSegment
from aioloader.display.figure import Figure
from aioloader.display.target_fields import is_lone_plain_mask
from aioloader.sample import Audio
from aioloader.targets import BoxFormat

_MOST_IMAGES = 32
_MOST_CLIPS = 8
_SIZE, _SIZE_WITH_TARGETS = 160, 320


def show(
    batch: Any,
    *,
    field: Hashable | list[Hashable] = None,
    classes: Iterable[Any] | Mapping[int, Any] | None = None,
    captions: Iterable[Any] | str | None = None,
    limit: int | None = None,
    columns: int | None = None,
    size: int | None = None,
    mean: ArrayLike | None = None,
    std: ArrayLike | None = None,
    sample_rate: int | None = None,
    targets: bool | None = None,
    box_format: BoxFormat = "xyxy",
) -> Figure:
    """Draw the images of a batch, a sample or a dataset's start as a grid, or play its audio.

    A notebook shows it at once. Elsewhere, `save` the result as .png, .wav or .html. `limit` is 32
    images or 8 clips unless given. `mean` and `std` undo a `Normalize`, which is otherwise guessed.
    Boxes, keypoints and masks are drawn on their images, unless `targets` is False. A plain "mask"
    by itself needs `targets=True`. `box_format` is that of boxes in plain arrays, as in a batch.
    """
    from aioloader.display import contents, grid, overlays, videos  # they import Pillow

    size = None if size is None else arguments.integer("size", size, minimum=1)
    arguments.choice("box_format", box_format, get_args(BoxFormat))
    limit, columns, sample_rate = (
        None if value is None else arguments.integer(name, value, minimum=1)
        for name, value in {"limit": limit, "columns": columns, "sample_rate": sample_rate}.items()
    )
    if (mean is None) != (std is None):
        raise ValueError("give both mean and std, as to Normalize, or neither")
    if isinstance(classes, str) or not isinstance(classes, Iterable | None):
        raise TypeError(f"classes must be a list or a dict of names, not {type(classes).__name__}")
    total = None
    if hasattr(type(batch), "_routes_to_sources"):  # a `Dataset`, which is in a layer above
        classes = _classes_of(batch) if classes is None else classes
        batch, total = _first_samples(batch, field, limit, sample_rate), len(batch)
    else:
        batch = videos.with_frames_apart(batch)
    names = classes if classes is None or isinstance(classes, Mapping) else list(classes)

    found = contents.find(batch, field, limit or _MOST_IMAGES, sample_rate)
    if limit is None and _has_clips(found):
        found = contents.find(batch, field, _MOST_CLIPS, sample_rate)
    if total is not None:
        found = found._replace(in_dataset=total)
    words = grid.captions_of(found, captions, names)
    if targets is None:
        targets = not is_lone_plain_mask(found.fields, found.targets)
    found = found if arguments.flag("targets", targets) else found._replace(targets=())
    size = size or (_SIZE_WITH_TARGETS if found.targets else _SIZE)
    cells, remarks = grid.cells_of(found, size, mean, std, overlays.Style(names, box_format))
    return grid.grid(cells, words, found.total, remarks, columns)._drawn()


def _has_clips(found: Any) -> bool:
    values = (value for column in found.drawn.values() for value in column.first)
    return any(isinstance(value, Audio | EncodedAudio | EncodedSegment) for value in values)


def _classes_of(dataset: Any) -> Any:
    classes = getattr(dataset, "classes", None)
    return classes if isinstance(classes, list | tuple | Mapping) and classes else None


def _first_samples(dataset: Any, field: Any, limit: int | None, sample_rate: int | None) -> Any:
    from aioloader.display import contents, videos

    def as_record(sample: Any) -> Any:
        return sample if isinstance(sample, Mapping | tuple) else {None: sample}

    samples = map(as_record, map(videos.with_frames_apart, dataset))
    if not (first := list(itertools.islice(samples, 1))):
        raise ValueError("there is nothing to show: the dataset is empty")
    try:
        has_clips = _has_clips(contents.find(first, field, 1, sample_rate))
    except TypeError as error:
        raise TypeError(f"{error} For a table, use dataset.head().to_pandas().") from None
    limit = limit or (_MOST_CLIPS if has_clips else _MOST_IMAGES)
    return [*first, *itertools.islice(samples, limit - 1)]
