"""Synthetic tasks on float32 vectors."""

from typing import Any

import numpy as np

from aioloader.datasets.base import Dataset
from aioloader.datasets.synthetic.dataset import Synthetic, amounts, counts, pattern
from aioloader.sample import Array

_CENTRE_LENGTH = 4.0


def _noisy(centres: Array, noise: float, rng: Any) -> Array:
    points: Array = centres + noise * rng.standard_normal(centres.shape, np.float32)
    return points


def _centre(label: int, num_features: int, num_classes: int) -> Array:
    if num_classes > num_features:  # random directions would crowd, so they take places on a grid
        side = int(np.ceil(num_classes ** (1 / num_features)))
        places = np.array([label // side**axis % side for axis in range(num_features)], np.float32)
        return (places - (side - 1) / 2) * (1.5 * _CENTRE_LENGTH)
    centre = pattern("centre", label, num_features).copy()
    centre *= 0.25 * _CENTRE_LENGTH / np.sqrt(num_features)
    centre[label] += _CENTRE_LENGTH
    return centre


def _classified(rng: Any, num_features: int, num_classes: int, noise: float) -> dict[str, Any]:
    label = int(rng.integers(num_classes))
    return {
        "features": _noisy(_centre(label, num_features, num_classes), noise, rng),
        "label": label,
    }


def classification(
    n: int, num_features: int = 20, num_classes: int = 2, noise: float = 1.0, seed: int = 0
) -> Dataset:
    """`{"features", "label"}`: a cloud of points for each class, of deviation `noise`."""
    options = counts(num_features=num_features, num_classes=num_classes) | amounts(noise=noise)
    return Synthetic("classification", _classified, n, seed, **options)


def _regressed(rng: Any, num_features: int, noise: float) -> dict[str, Any]:
    features, weights = rng.standard_normal(num_features, np.float32), pattern("w", 0, num_features)
    exact = (features * weights).sum() / np.sqrt(np.square(weights).sum())
    return {"features": features, "label": np.float32(float(exact) + noise * rng.standard_normal())}


def regression(n: int, num_features: int = 20, noise: float = 0.1, seed: int = 0) -> Dataset:
    """`{"features", "label"}`: a linear function of variance 1, plus noise."""
    options = counts(num_features=num_features) | amounts(noise=noise)
    return Synthetic("regression", _regressed, n, seed, **options)


def _pair(rng: Any, num_features: int, num_classes: int, noise: float) -> dict[str, Any]:
    thing = _classified(rng, num_features, num_classes, 1.0)
    anchor, positive = (_noisy(thing["features"], noise, rng) for _ in range(2))
    return {"anchor": anchor, "positive": positive, "label": thing["label"]}


def contrastive_pairs(
    n: int, num_features: int = 32, num_classes: int = 10, noise: float = 0.3, seed: int = 0
) -> Dataset:
    """`{"anchor", "positive", "label"}`: two noisy views of one point, and its class."""
    options = counts(num_features=num_features, num_classes=num_classes) | amounts(noise=noise)
    return Synthetic("contrastive_pairs", _pair, n, seed, **options)


def _episode(
    rng: Any, ways: int, shots: int, queries: int, num_features: int, noise: float
) -> dict[str, Array]:
    centres = rng.standard_normal((ways, num_features), np.float32)
    episode: dict[str, Array] = {}
    for part, each in (("support", shots), ("query", queries)):
        labels = rng.permutation(np.arange(ways, dtype=np.int64).repeat(each))
        episode |= {part: _noisy(centres[labels], noise, rng), f"{part}_labels": labels}
    return episode


def few_shot_episodes(
    n: int,
    ways: int = 5,
    shots: int = 1,
    queries: int = 5,
    num_features: int = 32,
    noise: float = 0.5,
    seed: int = 0,
) -> Dataset:
    """`{"support", "support_labels", "query", "query_labels"}`, over `ways` new classes each time.

    `shots` and `queries` count the points of each class.
    """
    options = counts(ways=ways, shots=shots, queries=queries, num_features=num_features)
    return Synthetic("few_shot_episodes", _episode, n, seed, **options, **amounts(noise=noise))
