"""`PadCollate`, and the shape to which it pads each field."""

from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from aioloader import arguments
from aioloader.collate.default import (
    Collator,
    MismatchError,
    as_array,
    columns_of,
    require_one_rate,
)
from aioloader.collate.pictures import Unscaled, height_axis, picture_fields
from aioloader.collate.ragged import (
    as_arrays,
    is_sequence,
    sizes_of,
    stack_padded,
    with_empties_alike,
)
from aioloader.runtime.buffers import Allocate
from aioloader.sample import Array, Audio, Path, Video, rebuild_sequence, value_at
from aioloader.targets import Mask, Target, as_target, is_target
from aioloader.transforms.fields import MASKS
from aioloader.transforms.views import join, paths_of_views, pick, with_count

_DEFAULT_VALUES = {"labels": -100}


class PadCollate:
    """A `collate_fn` that pads arrays, lists of numbers, sound, images, clips and targets at their
    ends. Samples are dicts, or pairs of an image and a dict.

    Each such field gains `<field>_lengths`: the sizes along the first axis or, for `Audio` and a
    field named "audio", the last. Every axis grows to its largest size. An image or a clip also
    gains `<field>_sizes`, with each one's height and width.

    Args:
        values: A field's padding. Otherwise it is 0, or a `Mask`'s fill.
        multiple_of: What the padded lengths are rounded up to. In samples with targets, it rounds
            the height and width instead. A dict has a number for each field, as in {"image": 32}.
        axes: The axis of a field's lengths.
    """

    def __init__(
        self,
        values: Mapping[Any, float] | None = None,
        multiple_of: int | Mapping[Any, int] = 1,
        axes: Mapping[Any, int] | None = None,
    ) -> None:
        self.axes = {name: arguments.integer("an axis", n) for name, n in (axes or {}).items()}
        self.values: dict[Any, float] = dict(_DEFAULT_VALUES if values is None else values)
        for name, value in self.values.items():
            arguments.number(f"the padding of {name!r}", value)
        self.multiple_of = (
            {
                name: arguments.integer("multiple_of", n, minimum=1)
                for name, n in multiple_of.items()
            }
            if isinstance(multiple_of, Mapping)
            else arguments.integer("multiple_of", multiple_of, minimum=1)
        )

    def __call__(self, samples: Iterable[Any]) -> Any:
        return self._collate(list(samples), np.empty)

    def _collate(self, samples: Sequence[Any], allocate: Allocate) -> Any:
        if samples and (paths := paths_of_views(samples[0])):
            return self._collate_views(samples, paths, allocate)
        if all(issubclass(kind, Mapping) for kind in set(map(type, samples))):
            return _Batch(self, allocate).of(samples)
        if not all(map(is_pair, samples)):
            raise TypeError(
                "PadCollate needs dict samples, or pairs of an image and a dict, to add "
                "<field>_lengths to: see al.Rename"
            )
        batch = _Batch(self, allocate).of([{"image": image, **rest} for image, rest in samples])
        del batch["image_lengths"]
        return rebuild_sequence(samples[0], (batch.pop("image"), batch))

    def _collate_views(self, samples: Sequence[Any], paths: list[Path], allocate: Allocate) -> Any:
        """Each view is padded by itself, and has lengths and sizes of its own."""
        count = len(value_at(samples[0], paths[0]))
        paths = with_count(samples[0], paths, count)
        views = ([pick(sample, paths, view) for sample in samples] for view in range(count))
        batches = [self._collate(view, allocate) for view in views]
        named = [(1, "image") if path == (0,) else path for path in paths if path]
        added = [
            (*path[:-1], f"{path[-1]}_{end}") for path in named for end in ("lengths", "sizes")
        ]
        return join(batches[0], batches, {*paths, *added})


def is_pair(sample: Any) -> bool:
    """An image and a dict of its targets, as torchvision's detection datasets give."""
    if not (isinstance(sample, tuple) and len(sample) == 2 and isinstance(sample[1], Mapping)):
        return False
    return "image" not in sample[1] and bool(picture_fields({"image": sample[:1]}, False))


class _Batch:
    """The padding of one batch. Its pictures go first, since masks take on their size."""

    def __init__(self, options: PadCollate, allocate: Allocate) -> None:
        self._options, self._allocate = options, allocate
        self._has_targets = False
        self._padded_sizes: list[tuple[Array, Array]] = []
        """The heights and widths in a field of pictures, and those that it was padded to."""

    def of(self, samples: Sequence[Mapping[Any, Any]]) -> dict[Any, Any]:
        columns = columns_of(samples, ())
        self._has_targets |= any(map(_holds_targets, _one_of_each_type(columns)))
        may_have_pictures = self._has_targets or any(
            name in ("image", "video") or isinstance(values[0], Video)
            for name, values in columns.items()
        )
        names = picture_fields(columns, self._has_targets) if may_have_pictures else []
        pictures = {name: self._pictures(name, columns[name]) for name in names}
        batch: dict[Any, Any] = {}
        for name, values in columns.items():
            batch[name], lengths, *sizes = pictures.get(name) or self._field(name, values)
            if lengths is not None:
                if f"{name}_lengths" in columns:
                    raise ValueError(f'PadCollate would overwrite the field "{name}_lengths"')
                batch[f"{name}_lengths"] = lengths
            if sizes and f"{name}_sizes" not in columns:  # transformers' processors give their own
                batch[f"{name}_sizes"] = sizes[0]
        return batch

    def _field(self, name: Hashable, values: Sequence[Any]) -> tuple[Any, Array | None]:
        if all(isinstance(value, Audio) for value in values):
            require_one_rate(values, (name,))
            padded, lengths = self._sequences(name, [clip.samples for clip in values], axis=-1)
            return Audio(padded, values[0].sample_rate), lengths
        axis = self._options.axes.get(name, -1 if name == "audio" else 0)
        if self._has_targets:
            if any(map(is_target, values)):
                return self._targets(name, values, axis)
            if all(isinstance(value, Mapping) and _holds_targets(value) for value in values):
                return self.of(values), None
        if all(map(is_sequence, values)):
            return self._sequences(name, as_arrays(values, self._has_targets), axis)
        return Collator().collate(values, (name,)), None

    def _sequences(self, name: Hashable, arrays: Sequence[Array], axis: int) -> tuple[Array, Array]:
        sizes = sizes_of(name, arrays, axis)
        shape = sizes.max(axis=0)
        # The first axis of an image, or of a one-hot label, is no sequence.
        soft_label = name == "label" and arrays[0].dtype.kind == "f"
        if name in self._options.axes or not (name == "image" or soft_label):
            shape[axis] = self._rounded(name, shape[axis])
        if name in MASKS:
            self._grow_with_picture(shape, sizes)
        return self._stack(name, arrays, shape, axis), sizes[:, axis].copy()

    def _targets(self, name: Hashable, values: Sequence[Any], axis: int) -> tuple[Any, Any]:
        targets: list[Any] = [as_target(value) if is_target(value) else value for value in values]
        kinds = list(map(_described, targets))
        for place, kind in enumerate(kinds):
            if kind != kinds[0]:
                raise MismatchError(f'field "{name}" is', (kinds[0], kind), place)
        arrays = with_empties_alike([target.array for target in targets])
        sizes = sizes_of(name, arrays, axis)
        shape, is_mask = sizes.max(axis=0), isinstance(targets[0], Mask)
        has_count = len(shape) > (2 if is_mask else 1)
        if has_count:
            shape[axis] = self._rounded(name, shape[axis])
        if is_mask:
            self._grow_with_picture(shape, sizes)
        padded = self._stack(name, arrays, shape, axis, targets[0].fill if is_mask else 0)
        return padded, sizes[:, axis].copy() if has_count else None

    def _pictures(self, name: Hashable, values: Sequence[Any]) -> tuple[Any, Array, Array]:
        are_clips = all(isinstance(value, Video) for value in values)
        arrays = [value if type(value) is Unscaled else as_array(value) for value in values]
        axis = self._options.axes.get(name, 0)
        sizes = sizes_of(name, arrays, axis)
        first = 1 if are_clips else height_axis(name, [array.shape for array in arrays])
        shape, sides = sizes.max(axis=0), slice(first, first + 2)
        if self._has_targets or isinstance(self._options.multiple_of, dict):
            shape[sides] = [self._rounded(name, side, is_side=True) for side in shape[sides]]
        elif name in self._options.axes or len(shape) == 4:
            shape[axis] = self._rounded(name, shape[axis])
        self._padded_sizes.append((sizes[:, sides], shape[sides]))
        padded: Any = self._stack(name, arrays, shape, axis)
        if are_clips:
            times = [as_array(value.timestamps) for value in values]
            padded = Video(padded, self._stack(None, times, shape[:1], 0))
        return padded, sizes[:, axis].copy(), sizes[:, sides].copy()

    def _rounded(self, name: Hashable, size: int, is_side: bool = False) -> int:
        multiple = self._options.multiple_of
        if isinstance(multiple, dict):  # for fixed shapes, also in a batch with no objects
            size, multiple = max(size, int(name in multiple)), multiple.get(name, 1)
        elif is_side != self._has_targets:
            return size
        return size + -size % multiple

    def _grow_with_picture(self, shape: Array, sizes: Array) -> None:
        """For masks, of which those with no objects may have any size."""
        real = sizes[:, 0] > 0
        for theirs, padded in self._padded_sizes:
            for sides in (slice(-2, None), slice(0, 2)):
                if np.array_equal(sizes[real, sides], theirs[real]):
                    shape[sides] = np.maximum(shape[sides], padded)
                    return

    def _stack(
        self, name: Hashable, arrays: Sequence[Any], sides: Array, axis: int, fill: float = 0
    ) -> Array:
        if not (fill and self._options.values == _DEFAULT_VALUES):  # a Mask may be named "labels"
            fill = self._options.values.get(name, fill)
        return stack_padded(name, arrays, sides.tolist(), axis, fill, self._allocate)


def _one_of_each_type(columns: Mapping[Any, Sequence[Any]]) -> Iterator[Any]:
    for values in columns.values():
        yield from dict(zip(map(type, values), values, strict=True)).values()


def _holds_targets(value: Any) -> bool:
    return any(map(is_target, value.values())) if isinstance(value, Mapping) else is_target(value)


def _described(target: Any) -> str:
    """All that a batch's plain array no longer says, and so must be the same for all its rows."""
    if not isinstance(target, Target):
        return type(target).__name__
    options = (f"{name}={value!r}" for name, value in vars(target).items() if name != "array")
    return f"{type(target).__name__}({', '.join(options)})"
