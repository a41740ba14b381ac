"""`mix`, and the checks of its arguments."""

import math
from collections.abc import Iterable, Mapping
from typing import Any, Literal

from aioloader import arguments
from aioloader.datasets.base import Dataset
from aioloader.streams.mixing import Mixed, Recipe
from aioloader.streams.stream import Stream, refuse_buckets


def mix(
    streams: Iterable[Any] | Mapping[Any, Any],
    weights: Iterable[float] | Mapping[Any, float] | None = None,
    on_exhausted: Literal["drain", "stop", "cycle"] = "drain",
    *,
    by: Literal["samples", "tokens"] = "samples",
    seed: int = 0,
    check_classes: bool = True,
) -> Stream:
    """Interleave streams, or anything that `Stream` takes, in proportion to `weights`.

    When one runs out, "drain" goes on with the others, "stop" ends the mix, and "cycle" starts it
    again, without end. The result's `shares()` says what was delivered, by name if given a dict.
    A label that datasets' `classes` give two names is an error, unless `check_classes` is False.
    """
    if isinstance(streams, Stream | Dataset):
        raise TypeError("mix takes a list or a dict of streams")
    given = list(streams.values() if isinstance(streams, Mapping) else streams)
    if not given:
        raise ValueError("mix needs at least one stream")
    names = list(streams) if isinstance(streams, Mapping) else range(len(given))
    sources = [source if isinstance(source, Stream) else Stream(source) for source in given]
    for source in sources:
        refuse_buckets(source)
    recipe = Recipe(
        _checked_weights(weights, names),
        arguments.choice("on_exhausted", on_exhausted, ("drain", "stop", "cycle")),
        arguments.choice("by", by, ("samples", "tokens")),
        arguments.integer("seed", seed),
    )
    check_classes = arguments.flag("check_classes", check_classes)
    mixed = Mixed([source._node for source in sources], names, recipe, check_classes)
    return Stream(mixed, all(source._background for source in sources))


def _checked_weights(weights: Any, names: list[Any] | range) -> tuple[float, ...]:
    if isinstance(weights, Mapping):
        if set(weights) != set(names):
            raise ValueError(f"weights are for {list(weights)}, and the streams are {list(names)}")
        weights = [weights[name] for name in names]
    weights = [1] * len(names) if weights is None else weights
    checked = tuple(arguments.number("a weight", weight) for weight in weights)
    if len(checked) != len(names):
        raise ValueError(f"there are {len(names)} streams, but {len(checked)} weights")
    if min(checked) < 0 or not 0 < sum(checked) < math.inf:
        raise ValueError(f"weights must be finite, at least 0 and not all 0, not {list(checked)}")
    return checked
