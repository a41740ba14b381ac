"""Each built-in object as the call that makes it. Only what is listed here is ever called,
and the transform classes and formats that the program itself has named.

The names are part of the saved format.
"""

import inspect
import json
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from aioloader import synthetic
from aioloader.caching.cache import FolderCache
from aioloader.codecs.tagged import to_tagged
from aioloader.collate.padding import PadCollate
from aioloader.datasets.base import Cached, Dataset, View, Windows
from aioloader.datasets.concat import Concatenation, concat
from aioloader.datasets.selections import Listed, Share, Slice, checked_share
from aioloader.datasets.synthetic.dataset import Synthetic
from aioloader.errors import UnsavableError
from aioloader.formats.coco.dataset import CocoDataset
from aioloader.formats.custom import CustomDataset
from aioloader.formats.detection import BUILT_IN, FORMATS
from aioloader.formats.folders import ClassFolder
from aioloader.formats.urls import UrlDataset
from aioloader.saving.secrets import HARMLESS_OPTIONS, Scrubber
from aioloader.transforms import (
    arranging,
    audio,
    builder,
    choices,
    clips,
    colour,
    elementwise,
    geometry,
    mixing,
    numeric,
    obscuring,
    spectrograms,
    text,
    tokens,
)
from aioloader.transforms.apply import Apply
from aioloader.transforms.base import Function, Transform, as_transform
from aioloader.transforms.compose import Compose
from aioloader.transforms.multi_view import MultiView
from aioloader.transforms.noise import AddNoise
from aioloader.transforms.objects import DropEmptyBoxes
from aioloader.transforms.rand_augment import RandAugment, TrivialAugmentWide

_TRANSFORMS: tuple[type[Transform], ...] = (
    *(Compose, builder.ImageAugmentation, choices.RandomApply, choices.RandomChoice, Apply),
    *(arranging.Select, arranging.Rename, elementwise.Add, elementwise.Subtract),
    *(elementwise.Multiply, elementwise.Divide, elementwise.Expression, elementwise.Normalize),
    *(elementwise.ToTensor, builder.NormalizeImage, numeric.MinMaxScale, numeric.Clip),
    *(numeric.OneHot, AddNoise, geometry.Resize, geometry.CenterCrop, geometry.RandomCrop),
    *(geometry.RandomResizedCrop, geometry.RandomHorizontalFlip, geometry.RandomVerticalFlip),
    *(geometry.RandomRotation, geometry.Pad, colour.ColorJitter, colour.Grayscale, RandAugment),
    *(geometry.RandomAffine, DropEmptyBoxes),
    *(obscuring.GaussianBlur, obscuring.RandomErasing, mixing.MixUp, mixing.CutMix),
    *(MultiView, colour.RandomGrayscale, colour.RandomSolarize, TrivialAugmentWide),
    *(audio.Resample, audio.ToMono, audio.PadOrTrim, audio.RandomGain, audio.TimeShift),
    *(audio.SpeedPerturb, spectrograms.LogMel, spectrograms.SpecAugment, text.Lowercase),
    *(text.RandomWordDrop, text.RandomWordSwap, text.CharacterNoise),
    *(tokens.Tokenize, tokens.MaskTokens),
    *(clips.RandomClip, clips.UniformClip),
)
_OVER_FILES: dict[str, Any] = {kind.__name__: kind for kind in (*BUILT_IN.values(), UrlDataset)}
_OVER_FILES["CocoDataset"] = CocoDataset


def _of(kind: type, value: Any) -> Any:
    if not isinstance(value, kind):
        raise ValueError(f"it has a {type(value).__name__} where a {kind.__name__} belongs")
    return value


def _custom_transform(kind: Any, options: Any) -> Any:
    """A class can only have come from `objects`: the text has no other way to name one."""
    if not (isinstance(kind, type) and issubclass(kind, Transform)):
        raise ValueError(f"it has {kind!r:.60} where a subclass of al.Transform belongs")
    return kind(**_of(dict, options))


_MAKERS: dict[str, Callable[..., Any]] = {
    **{kind.__name__: kind for kind in _TRANSFORMS},
    **{f"AddNoise.{law}": getattr(AddNoise, law) for law in ("gaussian", "uniform", "snr")},
    **{f"synthetic.{name}": getattr(synthetic, name) for name in synthetic.__all__},
    "Expression": lambda expression, constants: elementwise.Expression(expression, **constants),
    "Select": lambda fields: arranging.Select(fields),
    "Rename": lambda names: arranging.Rename(names),
    "Tokenize": lambda options, **others: tokens.Tokenize(**others, **options),
    "PadCollate": PadCollate,
    "function": lambda function: as_transform(function),
    "custom": _custom_transform,
    "on": lambda transform, field, mask: _of(Transform, transform).on(field, mask),
    "transform": lambda dataset, steps: _of(Dataset, dataset).transform(Compose(steps)),
    "slice": lambda dataset, bounds: _of(Dataset, dataset)[slice(*bounds)],
    "subset": lambda dataset, indices: _of(Dataset, dataset).subset(indices),
    "split": lambda dataset, **share: View(_of(Dataset, dataset), checked_share(**share)),
    "concat": lambda datasets, **options: concat([_of(Dataset, d) for d in datasets], **options),
}


_PYTHON_TYPES = {kind.__name__: kind for kind in (str, int, float, bool)}


def name_of_type(value: Any) -> str | None:
    """For a column's type or a dtype."""
    if any(value is kind for kind in _PYTHON_TYPES.values()):
        return str(value.__name__)
    numpys = isinstance(value, np.dtype) or (
        isinstance(value, type) and issubclass(value, np.generic)
    )
    return np.dtype(value).str if numpys else None


def as_type(name: str) -> Any:
    return _PYTHON_TYPES.get(name) or np.dtype(_of(str, name))


class Call(NamedTuple):
    name: str
    options: dict[str, Any]


def call_for(value: Any, scrubber: Scrubber) -> Call | None:
    """None for anything else, such as a subclass of a built-in, whose own code would be lost."""
    kind = type(value)
    custom = isinstance(value, Transform) and value._custom
    if custom or kind in _TRANSFORMS or kind is Function:
        if value._field is not None:
            bound = {"field": value._field, "mask": value._mask}
            return Call("on", {"transform": value._replace(_field=None), **bound})
        if custom:
            return Call("custom", {"kind": kind, "options": _options_of_custom(value)})
        return Call("function" if kind is Function else value._name, value._options())
    if kind is Windows:
        raise UnsavableError("windows can't be saved: save the rows, and call windows() on those")
    if kind is PadCollate:
        return Call("PadCollate", vars(value))
    if kind is Synthetic:
        options = {"n": len(value), "seed": value._seed, **value._options}
        return Call(f"synthetic.{value._name}", options)
    if kind in _OVER_FILES.values():
        return Call(kind.__name__, _options_of_files(value, scrubber))
    if isinstance(value, CustomDataset):
        return Call("registered", {"format": value._format, **_options_of_files(value, scrubber)})
    return _call_for_view(value) if kind in (View, Cached, Concatenation) else None


def _options_of_custom(step: Transform) -> dict[str, Any]:
    """Its arguments, if they make the same step again."""
    name, options = step._name, step._options()
    advice = f"{name} must keep each argument of __init__, unchanged, in an attribute of that name"
    for parameter in inspect.signature(type(step).__init__).parameters.values():
        if parameter.name not in ("self", *options) and type(step).__init__ is not object.__init__:
            raise UnsavableError(f"{advice} to be saved, and has none for {parameter.name!r}")
    try:
        again = type(step)(**options)._options()
    except Exception as error:
        raise UnsavableError(f"{advice} to be saved. Making it again failed: {error}") from error
    for key, value in options.items():
        if again[key] is not value and _comparable(again[key]) != _comparable(value):
            raise UnsavableError(f"{advice} to be saved, and changes {key!r}")
    return options


def _comparable(value: Any) -> str:
    return json.dumps(to_tagged(value, repr))


def _call_for_view(view: Any) -> Call:
    if isinstance(view, Concatenation):
        return Call(
            "concat", {"datasets": list(view._parents), "check_classes": view._check_classes}
        )
    parent, selection = {"dataset": view._parents[0]}, view._selection
    if isinstance(view, Cached):
        options = {"max_bytes": view._cache.max_bytes, "deterministic": view._deterministic}
        if isinstance(view._cache, FolderCache):  # the folder is for from_json's caller to choose
            return Call("folder cache", parent | options | {"key": view._cache.key})
        return Call("cache", parent | options)
    if isinstance(selection, Slice):
        part = selection._part
        return Call("slice", parent | {"bounds": [part.start, part.stop, part.step]})
    if isinstance(selection, Listed):
        return Call("subset", parent | {"indices": selection._indices})
    if isinstance(selection, Share):
        return Call("split", parent | selection._asdict())
    return Call("transform", parent | {"steps": list(view._steps)})


def _options_of_files(dataset: Any, scrubber: Scrubber) -> dict[str, Any]:
    source, options = dataset._saved_arguments()
    storage = dict(options.pop("storage_options", None) or {})
    if headers := options.pop("headers", None):
        storage["headers"] = headers
    if kept := scrubber.storage_options(storage):
        options["storage_options"] = kept
    if options.get("root") is not None:
        options["root"] = scrubber.location(options["root"])
    one = isinstance(source, str)
    return {
        "source": scrubber.location(source) if one else [*map(scrubber.location, source)],
        **options,
    }


def _registered(format: Any) -> Any:
    if format in BUILT_IN or format not in FORMATS:
        raise ValueError(f"it needs the format {format!r}: call al.register_format first")
    return FORMATS[format]


def _cached(in_folder: bool, options: dict[str, Any], folder: Any) -> Dataset:
    if "folder" in options:
        raise ValueError("it sets 'folder', which only from_json's caller may")
    if in_folder and folder is None:
        raise ValueError("it keeps samples in a folder. Say which, with cache_folder=")
    dataset = _of(Dataset, options.pop("dataset", None))
    return Dataset.cache(dataset, **options, folder=folder if in_folder else None)


def make(
    name: str,
    options: Any,
    storage_options: Mapping[str, Any] | None,
    cache: Any,
    cache_folder: Any,
) -> Any:
    options = dict(_of(dict, options))
    if name in ("cache", "folder cache"):
        return _cached(name != "cache", options, cache_folder)
    if name in _MAKERS:
        return _MAKERS[name](**options)
    kind = (
        _registered(options.pop("format", None)) if name == "registered" else _OVER_FILES.get(name)
    )
    if kind is None or "source" not in options:
        raise ValueError(f"{name!r} is not one of aioloader's transforms or datasets")
    source = options.pop("source")
    saved = _of(dict, options.pop("storage_options", {}))
    if unsafe := (saved.keys() - HARMLESS_OPTIONS) | (options.keys() & {"cache", "headers"}):
        raise ValueError(f"it sets {min(unsafe)!r}, which only from_json's caller may")
    options |= {"storage_options": {**saved, **(storage_options or {})} or None, "cache": cache}
    listed = issubclass(kind, ClassFolder) and isinstance(source, list)
    return (kind._of if listed else kind)(source, **options)
