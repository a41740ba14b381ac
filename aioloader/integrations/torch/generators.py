"""The random generators that decide what torch's loader gives, as plain values."""

import base64
import random
import struct
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, TypeAlias

import numpy as np
import torch

from aioloader.runtime.seeding import seed_globals
from aioloader.sampling.seeds import global_seed

Globals: TypeAlias = dict[str, Any]
"""The states of Python's, NumPy's and torch's global generators. It is JSON-safe."""


_PYTHONS_WORDS = struct.Struct("<625I")


def _text(data: bytes) -> str:
    return base64.b64encode(data).decode()


def text_of(generator: Any) -> str:
    return _text(generator.get_state().numpy().tobytes())


def set_from_text(generator: Any, text: str) -> None:
    generator.set_state(torch.frombuffer(bytearray(base64.b64decode(text)), dtype=torch.uint8))


def get_globals() -> Globals:
    """A worker calls this for each batch, and lists of numbers would be slow to pickle."""
    version, words, gauss = random.getstate()
    numpys: Any = np.random.get_state(legacy=False)
    numpys["state"] = {
        name: [part.dtype.str, _text(part.tobytes())] if isinstance(part, np.ndarray) else part
        for name, part in numpys["state"].items()
    }
    return {
        "python": [version, _text(_PYTHONS_WORDS.pack(*words)), gauss],
        "numpy": numpys,
        "torch": text_of(torch.default_generator),
    }


def set_globals(states: Globals) -> None:
    version, words, gauss = states["python"]
    random.setstate((version, _PYTHONS_WORDS.unpack(base64.b64decode(words)), gauss))
    parts = {
        name: np.frombuffer(base64.b64decode(part[1]), part[0]) if isinstance(part, list) else part
        for name, part in states["numpy"]["state"].items()
    }
    np.random.set_state({**states["numpy"], "state": parts})
    set_from_text(torch.default_generator, states["torch"])


def moved(before: Globals, after: Globals) -> set[str]:
    return {name for name, state in before.items() if state != after[name]}


def mix_into_globals(number: int) -> None:
    """Generators that were equal stay equal, and those that differed stay different."""
    random.seed(global_seed(random.getrandbits(64), number))
    np.random.seed(global_seed(np.random.randint(2**31), number) >> 32)
    torch.default_generator.manual_seed(global_seed(draw_seed(None), number))


def draw_seed(generator: Any) -> int:
    """As torch's loader does. None is the global generator."""
    return int(torch.empty((), dtype=torch.int64).random_(generator=generator).item())


class Private:
    """Within it, draws come from generators of its own, which start from `seed` and go on from one
    block to the next. They stand in for the global ones, and for each holder's `generator`."""

    def __init__(self, seed: int, holders: Sequence[Any] = ()) -> None:
        self._seed, self._holders, self._depth = seed, holders, 0
        self._states: tuple[Any, ...] | None = None
        self._own = [torch.Generator(one.generator.device).manual_seed(seed) for one in holders]

    def __enter__(self) -> None:
        self._depth += 1
        if self._depth == 1:
            self._swap()

    def __exit__(self, *exception: object) -> None:
        self._depth -= 1
        if not self._depth:
            self._swap()

    def _swap(self) -> None:
        others = self._states
        self._states = random.getstate(), np.random.get_state(False), torch.get_rng_state()
        if others is None:
            seed_globals(self._seed)
        else:
            random.setstate(others[0])
            np.random.set_state(others[1])
            torch.set_rng_state(others[2])
        for place, holder in enumerate(self._holders):
            holder.generator, self._own[place] = self._own[place], holder.generator


def private(seed: int | None, holders: Sequence[Any] = ()) -> AbstractContextManager[None]:
    return nullcontext() if seed is None else Private(seed, holders)
