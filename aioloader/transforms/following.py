"""Which of a sample's values follow its image when that moves, and moving them."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from aioloader.sample import Array, Path, is_array_like, is_pil_image, replace_at, value_at
from aioloader.targets import Boxes, Keypoints, Mask, as_target, is_target, like
from aioloader.transforms.base import Transform
from aioloader.transforms.coordinates import move_boxes, move_keypoints
from aioloader.transforms.fields import (
    IMAGE,
    TARGET_NAMES,
    WRAPPERS,
    find_field,
    is_image,
    path_name,
)
from aioloader.transforms.layouts import as_image
from aioloader.transforms.masks import move_mask
from aioloader.transforms.moves import Move, for_mask, moved_image

_SCALARS = frozenset({int, float, bool, str, bytes, type(None), np.int64, np.float32, np.float64})
_PLAIN = _SCALARS | {np.ndarray}


def move_targets(
    sample: Any,
    path: Path,
    height: int,
    width: int,
    moves: Sequence[Move],
    step: Transform | None = None,
) -> Any:
    """The sample with its targets where `moves` take the image at `path`, which was of this size.

    The image itself is not looked at, so it may be encoded, or moved already. The targets must be
    decoded. `step` tells what was chosen with `on`.
    """
    if is_plain_pair(sample, path, step):
        size = height, width
        refuse_second_item(sample, size)
        for move in moves[:-1]:
            refuse_second_item(sample, size := move.size_after(*size))
    for found in followers(sample, path, step):
        value = value_at(sample, found)
        if is_target(value):
            value = moved_target(value, found, height, width, moves)
        elif found[-1] not in WRAPPERS and step is not None and found == named_mask(sample, step):
            value = _moved_as_image(value, height, width, moves, step)
        elif (name := _name_at(sample, found)) in WRAPPERS:
            raise unwrapped((*found[:-1], name))
        else:
            value = _moved_if_it_fits(value, found, height, width, moves)
        sample = replace_at(sample, found, value)
    return sample


def is_plain_pair(sample: Any, path: Path, step: Transform | None) -> bool:
    """An image and an array, of which nothing says whether it is to move too."""
    if path != (0,) or step is None or step._field is not None or len(sample) != 2:
        return False
    is_plain = type(sample[1]) not in _SCALARS and is_array_like(sample[1])
    return is_plain and not find_targets(sample, path) and _is_free(sample, (1,), path, step)


def refuse_second_item(pair: Any, size: tuple[int, int]) -> None:
    """One plane of the image's size may be its mask, or a second image."""
    second = pair[1]
    if is_pil_image(second):
        shape = second.height, second.width, len(second.getbands())
    else:
        shape = tuple(second.shape)
    if shape in (size, (*size, 1), (1, *size)):
        raise ValueError(
            "the sample's second item has the size of its image, and would stay behind when that "
            "moves. If it is a mask, start with al.Apply(al.Mask, on=1). To move only the image, "
            "write .on(0)"
        )


def followers(sample: Any, path: Path, step: Transform | None = None) -> list[Path]:
    """Where the targets of the image at `path` are, with the plain fields that are named so."""
    found = find_targets(sample, path)
    if step is None or (not found and step._mask is None):
        return found
    named: list[Path] = []
    if top := named_mask(sample, step):
        inside = find_targets(value_at(sample, top), at=top)
        named = inside or [top]
    found = [each for each in found if each not in named and _is_free(sample, each, path, step)]
    if found and step._field is not None and not _is_main_image(sample, path, named, found, step):
        return named
    return named + found


def _is_free(sample: Any, target: Path, image: Path, step: Transform) -> bool:
    """False if another step of the chain moves it, by itself or with another image."""
    if not step._target_owners:
        return True
    owner = step._target_owners.get(
        _name_at(sample, target[:1]), step._target_owners.get(target[0])
    )
    return owner is None or owner in (_name_at(sample, image[:1]), image[0])


def _name_at(sample: Any, path: Path) -> Any:
    names = getattr(value_at(sample, path[:-1]), "_fields", None)
    return path[-1] if names is None else names[path[-1]]


def named_mask(sample: Any, step: Transform) -> Path | None:
    return None if step._mask is None else find_field(sample, IMAGE, step._mask, step)


def find_targets(sample: Any, image: Path | None = None, at: Path = ()) -> list[Path]:
    """With `image`, a part of the sample that has an image of its own keeps its targets."""
    found: list[Path] = []
    is_dict = type(sample) is dict or isinstance(sample, Mapping)
    if not (is_dict or hasattr(sample, "_fields") or _may_hold_targets(sample)):
        return found
    names = sample if is_dict else getattr(sample, "_fields", None) or range(len(sample))
    for place, name in enumerate(names):
        value = sample[key := name if is_dict else place]
        if type(value) in _SCALARS or (type(value) is np.ndarray and name not in TARGET_NAMES):
            continue
        if (path := (*at, key)) == image:
            continue
        if is_target(value):
            found.append(path)
        elif isinstance(value, Mapping | tuple | list):
            if image is None or not _has_own_image(value, path, image):
                inner = find_targets(value, image, path)
                is_plain = not inner and name in TARGET_NAMES and not isinstance(value, Mapping)
                found += [path] if is_plain else inner
        elif name in TARGET_NAMES and is_array_like(value) and getattr(value, "ndim", 2) > 0:
            found.append(path)
    return found


def _may_hold_targets(value: Any) -> bool:
    return isinstance(value, tuple | list) and not _PLAIN.issuperset(map(type, value))


def _has_own_image(part: Any, path: Path, image: Path) -> bool:
    if image[: len(path)] == path:
        return False
    if isinstance(part, Mapping):
        return is_image(part.get("image"))
    return len(image) > len(path) and image[-1] == 0 and bool(part) and is_image(part[0])


def _is_main_image(
    sample: Any, path: Path, named: list[Path], found: list[Path], step: Transform
) -> bool:
    """Targets belong to the field "image", to a tuple's first item, or to the only image."""
    fields = sample if isinstance(sample, Mapping) else dict(enumerate(sample))
    if "video" in fields and "image" not in fields and is_image(fields["video"]):
        return path == ("video",)
    images = [
        name
        for name, value in fields.items()
        if (name,) == path
        or (
            (name,) not in named
            and name not in TARGET_NAMES
            and IMAGE.tests[-1].passes(name, value)
        )
    ]
    usual = "image" if fields is sample else 0
    if usual in images or len(images) == 1:
        return path[0] == usual or len(images) == 1
    if not any(_may_move(value_at(sample, each), each) for each in found):
        return False
    raise ValueError(
        f"{step._name} can't tell which of the images {images} {path_name(found[0])} belongs to. "
        f'Rename that one to "image", or write .on({path[0]!r}, mask={found[0][0]!r})'
    )


def _may_move(value: Any, path: Path) -> bool:
    return is_target(value) or path[-1] in WRAPPERS or getattr(value, "ndim", 2) > 1


def unwrapped(path: Path) -> TypeError:
    return TypeError(
        f"{path_name(path)} holds plain numbers, which would stay behind when the image moves. "
        f"Wrap them in {WRAPPERS[path[-1]]}, or leave them out with al.Select"
    )


def moved_target(value: Any, path: Path, height: int, width: int, moves: Sequence[Move]) -> Any:
    check_canvas(value, path, height, width)
    target = as_target(value)
    if isinstance(target, Mask):
        target = move_mask(sized_mask(target, path, height, width), moves)
    elif isinstance(target, Boxes) and moves:
        clamps = getattr(value, "clamping_mode", "hard") is not None
        target = move_boxes(target, height, width, moves, clamps)
    elif isinstance(target, Keypoints) and moves:
        target = move_keypoints(target, height, width, moves)
    for move in moves:
        height, width = move.size_after(height, width)
    return value if target is None else like(value, target, (height, width))


def sized_mask(mask: Mask, path: Path, height: int, width: int) -> Mask:
    if mask.shape == (0, 0, 0):
        return mask._with(mask.array.reshape(0, height, width))
    if mask.shape[-2:] != (height, width):
        raise _wrong_size(mask.shape, path, height, width)
    return mask


def _wrong_size(shape: tuple[int, ...], path: Path, height: int, width: int) -> ValueError:
    advice = "An al.Mask is (H, W) or (N, H, W)"
    if (width, height) in (shape[:2], shape[-2:]):
        advice = "A photo is turned upright by its EXIF tag, so turn its mask alike"
    if shape[:2] == (height, width):
        advice = "An al.Mask has no channels: read a mask's file with image_mode=None"
    return ValueError(
        f"{path_name(path)} has the shape {shape}, and its image the size {(height, width)}. "
        + advice
    )


def check_canvas(value: Any, path: Path, height: int, width: int) -> None:
    if (canvas := tuple(getattr(value, "canvas_size", (height, width)))) != (height, width):
        raise ValueError(
            f"{path_name(path)} has the canvas_size {canvas}, and its image the size "
            f"{(height, width)}"
        )


class PlainMask(NamedTuple):
    """A plain field as a `Mask`, and the form that it came in."""

    mask: Mask
    channels_last: bool = False
    listed: bool = False

    def restored(self, array: Array) -> Any:
        if self.channels_last:
            array = np.ascontiguousarray(np.moveaxis(array, -3, -1))
        return list(array) if self.listed else array


def plain_mask(value: Any, path: Path, height: int, width: int) -> PlainMask | None:
    """None unless it has the image's size. Other masks, such as those of text, are left alone."""
    listed = isinstance(value, tuple | list)
    if listed and len({np.shape(part) for part in value}) != 1:
        return None
    array = np.asarray(value)
    if array.dtype.kind not in "biuf":
        return None
    is_stack, fits = array.shape[-2:] == (height, width), array.shape[-3:-1] == (height, width)
    if fits and not (is_stack and (listed or path[-1] == "masks")):
        return PlainMask(Mask(np.moveaxis(array, -1, -3)), True, listed and array.ndim > 3)
    if is_stack:
        return PlainMask(Mask(array), listed=listed and array.ndim > 2)
    if (width, height) in (array.shape[:2], array.shape[-2:]):
        raise _wrong_size(array.shape, path, height, width)
    return None


def _moved_if_it_fits(
    value: Any, path: Path, height: int, width: int, moves: Sequence[Move]
) -> Any:
    """It may fit only after a resize, and must then end up as it would step by step."""
    while (plain := plain_mask(value, path, height, width)) is None:
        if len(moves) < 2:
            return value
        (height, width), moves = moves[0].size_after(height, width), moves[1:]
    return plain.restored(move_mask(plain.mask, moves).array)


def _moved_as_image(
    value: Any, height: int, width: int, moves: Sequence[Move], step: Transform
) -> Any:
    mask = np.asarray(value)
    if mask.ndim == 3 and mask.shape[:2] != mask.shape[1:] == (height, width):
        return move_mask(Mask(mask), moves).array
    mask = as_image(value, step)
    if mask.shape[:2] != (height, width):
        raise ValueError(f"the mask has shape {mask.shape}, and its image {(height, width)}")
    return moved_image(mask, [for_mask(move) for move in moves])
