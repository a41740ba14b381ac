"""torchvision's transforms as ours. Only exact classes count, since a subclass may do anything."""

import inspect
from collections.abc import Iterator
from typing import Any, Literal, TypeAlias

import torch

from aioloader.transforms import colour, geometry, obscuring
from aioloader.transforms.base import Transform
from aioloader.transforms.choices import RandomApply
from aioloader.transforms.elementwise import Normalize, ToTensor
from aioloader.transforms.rand_augment import RandAugment, TrivialAugmentWide

Form: TypeAlias = Literal["a Pillow image", "a uint8 tensor", "a float tensor"]
_PILLOW: Form = "a Pillow image"
_BYTES: Form = "a uint8 tensor"
_FLOATS: Form = "a float tensor"

_CROPS = (
    *(geometry.Resize, geometry.RandomResizedCrop, geometry.CenterCrop, geometry.RandomCrop),
    *(geometry.RandomHorizontalFlip, geometry.RandomVerticalFlip, geometry.Pad),
)
_OF_PILLOWS = (
    *(geometry.RandomRotation, colour.ColorJitter, colour.Grayscale),
    *(obscuring.GaussianBlur, RandAugment, TrivialAugmentWide),
    *(colour.RandomGrayscale, colour.RandomSolarize, geometry.RandomAffine),
)
_SAME_NAMED: dict[Form, tuple[type[Transform], ...]] = {
    _PILLOW: (*_CROPS, *_OF_PILLOWS),
    _BYTES: _CROPS,
    _FLOATS: (Normalize, obscuring.RandomErasing),
}
_ONLY_OURS = {"self", "axis", "inplace", "antialias"}


class Untranslatable(Exception):
    """Its text is the reason."""


def translated_steps(transform: Any) -> list[Transform]:
    if transform is None:
        raise Untranslatable("the ImageFolder has no transform")
    steps, form = _chain([transform], _PILLOW)
    if form != _FLOATS:
        raise Untranslatable(f"the transform ends with {form}")
    return steps


def _chain(transforms: Any, form: Form) -> tuple[list[Transform], Form]:
    steps: list[Transform] = []
    for transform in _flattened(transforms):
        name = _name_of(transform)
        if name in ("PILToTensor", "ToImage") and form != _FLOATS:
            form = _BYTES
        elif _makes_floats(name, transform, form):
            steps.append(ToTensor())
            form = _FLOATS
        elif name == "RandomApply":
            inner, after = _chain(transform.transforms, form)
            if after != form or not inner:
                raise Untranslatable("a RandomApply changes the image's type")
            steps.append(RandomApply(inner, transform.p))
        elif not _changes_nothing(name, transform, form):
            steps.append(_same_named(name, transform, form))
    return steps, form


def _flattened(transforms: Any) -> Iterator[Any]:
    for transform in transforms:
        if _name_of(transform) == "Compose":
            yield from _flattened(transform.transforms)
        else:
            yield transform


def _name_of(transform: Any) -> str:
    kind = type(transform)
    if not kind.__module__.startswith("torchvision.transforms."):
        name = getattr(transform, "__name__", kind.__name__)
        raise Untranslatable(f"{name} is not one of torchvision's transforms")
    own = vars(transform)
    if any(own.get(name) for name in ("forward", "_forward_hooks", "_forward_pre_hooks")):
        raise Untranslatable(f"the {kind.__name__} has a hook")
    return str(kind.__name__)


def _makes_floats(name: str, transform: Any, form: Form) -> bool:
    if name == "ToTensor":
        return form == _PILLOW
    scales = name == "ConvertImageDtype" or (name == "ToDtype" and transform.scale)
    return form == _BYTES and scales and transform.dtype is torch.float32


def _changes_nothing(name: str, transform: Any, form: Form) -> bool:
    if name in ("ConvertImageDtype", "ToDtype"):
        return form == _FLOATS and transform.dtype is torch.float32
    return name in ("ToPureTensor", "Identity")


def _same_named(name: str, transform: Any, form: Form) -> Transform:
    kind = next((kind for kind in _SAME_NAMED[form] if kind.__name__ == name), None)
    if kind is None:
        raise Untranslatable(f"{name} of {form} has no twin here")
    names = inspect.signature(kind.__init__).parameters.keys() - _ONLY_OURS
    try:
        step = kind(**_arguments_of(transform, names))
    except (AttributeError, TypeError, ValueError) as error:
        raise Untranslatable(f"the arguments of {name} have no twin here ({error})") from None
    # Pillow always antialiases. On tensors, `nearest` picks other pixels and the rest may not.
    interpolation = getattr(step, "interpolation", "bilinear")
    smooth = interpolation in ("bilinear", "bicubic") and getattr(transform, "antialias", True)
    if form == _BYTES and not smooth:
        raise Untranslatable(f"{name} of a tensor without antialiasing has no twin here")
    return step


def _arguments_of(transform: Any, names: set[str]) -> dict[str, Any]:
    """v2 keeps two of them in another form than it takes them."""
    options = {name: getattr(transform, name) for name in names}
    if ".v2." in type(transform).__module__:
        if "pad_if_needed" in options and options["padding"]:
            left, right, top, bottom = options["padding"]
            options["padding"] = left, top, right, bottom
        if "value" in options and options["value"] is None:
            options["value"] = "random"
    return options
