"""A sample's label or text, as the words under its picture."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from aioloader.display import markup
from aioloader.display.arrays import is_tensor, to_numpy

_LONGEST = 200
_MOST_CLASSES = 3

Classes = Sequence[Any] | Mapping[Any, Any] | None


def caption(value: Any, classes: Classes) -> str:
    return markup.shortened(_words(value, classes), _LONGEST)


def _words(value: Any, classes: Classes) -> str:
    if is_tensor(value):
        array = to_numpy(value)
        if array.ndim == 1 and _is_distribution(array):
            return _likeliest(array, classes)
        value = array.item() if array.size == 1 else array.ravel()[:_LONGEST].tolist()
    if isinstance(value, list | tuple):
        return ", ".join(_words(entry, classes) for entry in value[:_LONGEST])
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    if isinstance(value, float):
        return f"{value:.4g}"
    if isinstance(value, int):
        return _class_name(value, classes)
    return "" if value is None else str(value)


def _class_name(label: int, classes: Classes) -> str:
    """A label with no name, such as -1 for an unlabelled sample, stays a number."""
    if isinstance(classes, Mapping):
        return str(classes.get(label, label))
    return str(classes[label] if classes is not None and 0 <= label < len(classes) else label)


def _is_distribution(values: Any) -> bool:
    """As from `OneHot`, `MixUp` and `CutMix`."""
    is_vector = values.dtype.kind == "f" and len(values) > 1
    return bool(is_vector and values.min() >= 0 and abs(values.sum() - 1) < 0.01)


def _likeliest(weights: Any, classes: Classes) -> str:
    order = np.argsort(-weights, kind="stable")[:_MOST_CLASSES].tolist()
    if weights[order[0]] == 1:
        return _class_name(order[0], classes)
    chosen = [label for label in order if label == order[0] or weights[label] >= 0.01]
    return ", ".join(f"{_class_name(label, classes)} ({weights[label]:.0%})" for label in chosen)
