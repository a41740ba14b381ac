"""Which of a sample's values follow its image when that moves, and moving them."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from aioloader.sample import Path, is_array_like, replace_at, value_at
from aioloader.targets import Boxes, Keypoints, Mask, as_target, is_target, like
from aioloader.transforms.base import Transform
from aioloader.transforms.coordinates import move_boxes, move_keypoints
from aioloader.transforms.fields import IMAGE, MASKS, WRAPPERS, find_field, is_image, path_name
from aioloader.transforms.layouts import as_image
from aioloader.transforms.masks import move_mask
from aioloader.transforms.moves import Move, for_mask, moved_image

_NAMES = frozenset({*MASKS, *WRAPPERS})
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
    for found in followers(sample, path, step):
        value = value_at(sample, found)
        if is_target(value):
            value = moved_target(value, found, height, width, moves)
        elif step is not None and step._mask is not None and found == named_mask(sample, step):
            value = _moved_as_image(value, height, width, moves, step)
        elif found[-1] in WRAPPERS:
            raise unwrapped(found)
        else:
            value = _moved_if_it_fits(value, found, height, width, moves)
        sample = replace_at(sample, found, value)
    return sample


def followers(sample: Any, path: Path, step: Transform | None = None) -> list[Path]:
    """Where the targets of the image at `path` are, with the plain fields that are named so."""
    found = find_targets(sample, path)
    if step is None or (not found and step._mask is None):
        return found
    named: list[Path] = []
    if step._mask is not None:
        top = named_mask(sample, step)
        named = [each for each in found if each[:1] == top] or [top]
    found = [
        each for each in found if each not in named and step._owners.get(each[0], path) == path
    ]
    if found and step._field is not None and not _is_main_image(sample, path, named, found, step):
        return named
    return named + found


def named_mask(sample: Any, step: Transform) -> Path:
    return find_field(sample, IMAGE, step._mask, step)


def find_targets(sample: Any, image: Path | None = None, at: Path = ()) -> list[Path]:
    """With `image`, a part of the sample that has an image of its own keeps its targets."""
    found: list[Path] = []
    is_dict = type(sample) is dict or isinstance(sample, Mapping)
    if not is_dict:
        if not isinstance(sample, tuple | list) or _PLAIN.issuperset(map(type, sample)):
            if not hasattr(sample, "_fields"):
                return found
    names = sample if is_dict else getattr(sample, "_fields", None) or range(len(sample))
    for place, name in enumerate(names):
        value = sample[key := name if is_dict else place]
        if type(value) in _SCALARS or (type(value) is np.ndarray and name not in _NAMES):
            continue
        if (path := (*at, key)) == image:
            continue
        if is_target(value):
            found.append(path)
        elif isinstance(value, Mapping | tuple | list):
            if image is None or not _has_own_image(value, path, image):
                inner = find_targets(value, image, path)
                is_plain = not inner and name in _NAMES and not isinstance(value, Mapping)
                found += [path] if is_plain else inner
        elif name in _NAMES and is_array_like(value) and np.ndim(value):
            found.append(path)
    return found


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
    images = [
        name
        for name, value in fields.items()
        if (name,) == path
        or ((name,) not in named and name not in _NAMES and IMAGE.tests[-1].passes(name, value))
    ]
    usual = "image" if fields is sample else 0
    if usual in images or len(images) == 1:
        return path[0] == usual or len(images) == 1
    if not any(map(lambda each: _may_move(value_at(sample, each), each), found)):
        return False
    raise ValueError(
        f"{step._name} can't tell which of the images {images} {path_name(found[0])} belongs to. "
        f'Rename that one to "image", or write .on({path[0]!r}, mask={found[0][0]!r})'
    )


def _may_move(value: Any, path: Path) -> bool:
    return is_target(value) or path[-1] in WRAPPERS or np.ndim(value) > 1


def unwrapped(path: Path) -> TypeError:
    return TypeError(
        f"{path_name(path)} holds plain numbers, which would stay behind when the image moves. "
        f"Wrap them in {WRAPPERS[path[-1]]}, or leave them out with al.Select"
    )


def moved_target(value: Any, path: Path, height: int, width: int, moves: Sequence[Move]) -> Any:
    target = as_target(value)
    if isinstance(target, Mask):
        target = move_mask(sized_mask(target, path, height, width), moves)
    elif tuple(getattr(value, "canvas_size", (height, width))) != (height, width):
        raise ValueError(
            f"{path_name(path)} has the canvas_size {tuple(value.canvas_size)}, and its image the "
            f"size {(height, width)}"
        )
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
        advice = "A Mask is (H, W) or (N, H, W)."
        if mask.shape[-2:] == (width, height):
            advice = "A photo is turned upright by its EXIF tag, so turn its mask alike."
        raise ValueError(
            f"{path_name(path)} has the shape {mask.shape}, and its image the size "
            f"{(height, width)}. {advice}"
        )
    return mask


def plain_mask(value: Any, name: Hashable, height: int, width: int) -> tuple[Mask, bool] | None:
    """A plain field as a `Mask`, and whether its channels were last. None if it is not one."""
    if isinstance(value, tuple | list):
        if not value or any(np.shape(part) != (height, width) for part in value):
            return None
    array = np.asarray(value)
    if array.dtype.kind not in "biuf":
        return None
    is_stack = array.shape[-2:] == (height, width)
    if array.ndim == 3 and array.shape[:2] == (height, width):
        if not is_stack or name == "mask":
            return Mask(array.transpose(2, 0, 1)), True
    return (Mask(array), False) if is_stack else None


def _moved_if_it_fits(
    value: Any, path: Path, height: int, width: int, moves: Sequence[Move]
) -> Any:
    if (found := plain_mask(value, path[-1], height, width)) is None:
        return value
    array = move_mask(found[0], moves).array
    if isinstance(value, tuple | list):
        return list(array)
    return np.ascontiguousarray(array.transpose(1, 2, 0)) if found[1] else array


def _moved_as_image(
    value: Any, height: int, width: int, moves: Sequence[Move], step: Transform
) -> Any:
    mask = as_image(value, step)
    if mask.shape[:2] != (height, width):
        raise ValueError(f"the mask has shape {mask.shape}, and its image {(height, width)}")
    return moved_image(mask, [for_mask(move) for move in moves])
