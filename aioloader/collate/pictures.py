"""The images and clips of a batch that is to be padded: which fields they are, and their axes."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from aioloader.codecs import native
from aioloader.collate.default import MismatchError
from aioloader.sample import Array, Video, is_array_like
from aioloader.targets import is_target
from aioloader.transforms.layouts import has_fewest_channels_first

if TYPE_CHECKING:
    from aioloader.transforms.kernel import Kernel

_AXES_BY_NAME = {"image": (2, 3), "video": (4,)}


@dataclass(frozen=True, slots=True, eq=False)
class Unscaled:
    """Stands for the CHW floats of these HWC bytes, which go straight into the padded batch."""

    pixels: Array
    affine: native.ChannelAffine
    dtype: np.dtype[Any]

    ndim = 3

    @classmethod
    def of(cls, pixels: Any, kernel: "Kernel") -> Self | None:
        """None where the extension can't do the kernel's work."""
        if kernel.channel_affine is None or not native.takes(pixels):
            return None
        return cls(
            pixels, kernel.channel_affine, np.dtype("f2") if kernel.float16 else kernel.dtype
        )

    @property
    def shape(self) -> tuple[int, ...]:
        return self.pixels.shape[2], *self.pixels.shape[:2]

    def job(self, target: Array) -> native.Job:
        whole = (0, 0, self.shape[1], self.shape[2])
        return native.Job(self.pixels, None, whole, 0, target.transpose(1, 2, 0), self.affine)


def picture_fields(columns: Mapping[Any, Sequence[Any]], has_targets: bool) -> list[Hashable]:
    """By their names or, as for the steps that move targets, the only field that could be one."""
    axes = {name: set(map(_count_axes, values)) for name, values in columns.items()}
    named = [
        name
        for name, values in columns.items()
        if axes[name] <= {*_AXES_BY_NAME.get(name, ())} or all(isinstance(v, Video) for v in values)
    ]
    if named or not has_targets:
        return named
    others = [name for name in columns if axes[name] == {3}]
    return others if len(others) == 1 else []


def _count_axes(value: Any) -> int:
    if isinstance(value, np.ndarray | Unscaled):
        return value.ndim
    return np.ndim(value) if is_array_like(value) and not is_target(value) else 0


def height_axis(name: Hashable, shapes: Sequence[tuple[int, ...]]) -> int:
    """For HW, HWC and CHW, and the last two behind an axis of frames. The width follows it."""
    if (axes := len(shapes[0])) == 2:
        return 0
    largest = tuple(map(max, zip(*shapes, strict=True)))[-3:]
    # In a batch of tiny images, only the channels may be the same throughout.
    is_narrow = largest[0] in (1, 3) and len({shape[-1] for shape in shapes}) > 1
    first = has_fewest_channels_first(largest) or is_narrow
    channels = [shape[-3 if first else -1] for shape in shapes]
    if len(set(channels)) > 1 and set(channels) <= {1, 3, 4}:
        other = next(place for place, count in enumerate(channels) if count != channels[0])
        advice = " Padding would change its colours: give the dataset an image_mode."
        raise MismatchError(f'field "{name}" has shape', (shapes[0], shapes[other]), other, advice)
    return axes - 3 + first
