"""The random generators that decide what torch's loader gives, as plain values."""

import base64
import contextlib
import random
from collections.abc import Iterator
from typing import Any, TypeAlias

import numpy as np
import torch

from aioloader.runtime.seeding import seed_globals

Globals: TypeAlias = dict[str, Any]
"""The states of Python's, NumPy's and torch's global generators. It is JSON-safe."""


def text_of(generator: Any) -> str:
    return base64.b64encode(generator.get_state().numpy().tobytes()).decode()


def set_from_text(generator: Any, text: str) -> None:
    generator.set_state(torch.frombuffer(bytearray(base64.b64decode(text)), dtype=torch.uint8))


def get_globals() -> Globals:
    version, words, gauss = random.getstate()
    numpys: Any = np.random.get_state(legacy=False)
    numpys["state"] = {name: np.asarray(part).tolist() for name, part in numpys["state"].items()}
    return {
        "python": [version, list(words), gauss],
        "numpy": numpys,
        "torch": text_of(torch.default_generator),
    }


def set_globals(states: Globals) -> None:
    version, words, gauss = states["python"]
    random.setstate((version, tuple(words), gauss))
    np.random.set_state(states["numpy"])
    set_from_text(torch.default_generator, states["torch"])


def marks() -> tuple[Any, ...]:
    """A value for each global generator that changes when it does. It is quicker than its state."""
    numpys: Any = np.random.get_state(legacy=False)
    numpys = [np.asarray(part).tobytes() for part in numpys["state"].values()]
    return random.getstate(), numpys, torch.get_rng_state().numpy().tobytes()


def moved(before: tuple[Any, ...], after: tuple[Any, ...]) -> set[int]:
    return {number for number, mark in enumerate(before) if mark != after[number]}


@contextlib.contextmanager
def seeded(seed: int | None) -> Iterator[None]:
    """Within it the global generators start from `seed`. Afterwards they go on as they were."""
    if seed is None:
        yield
        return
    pythons, numpys, torchs = random.getstate(), np.random.get_state(False), torch.get_rng_state()
    seed_globals(seed)
    try:
        yield
    finally:
        random.setstate(pythons)
        np.random.set_state(numpys)
        torch.set_rng_state(torchs)
