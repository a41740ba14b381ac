"""Randomness as a pure function of the seed, a purpose and a place.

What `hashed` and `scramble` return decides the order of samples, which is part of the state
format: changing either needs a new state version.
"""

import hashlib
import os
import sys
from typing import Any

import numpy as np
from numpy.random.bit_generator import ISpawnableSeedSequence
from numpy.typing import NDArray


def hashed(words: int, *parts: int | str) -> NDArray[np.uint64]:
    """64-bit words that depend on every part."""
    text = "/".join(map(str, parts)).encode()
    return np.frombuffer(hashlib.shake_128(text).digest(8 * words), "<u8")


def scramble(values: NDArray[Any], key: np.uint64) -> NDArray[np.uint64]:
    """Hash each value under `key`, with the constants of SplitMix64."""
    mixed = values.astype(np.uint64)
    mixed *= np.uint64(0x9E3779B97F4A7C15)
    mixed += key
    mixed ^= mixed >> np.uint64(30)
    mixed *= np.uint64(0xBF58476D1CE4E5B9)
    mixed ^= mixed >> np.uint64(27)
    mixed *= np.uint64(0x94D049BB133111EB)
    return mixed


class _HashedSeed(ISpawnableSeedSequence):
    """The hash is already well mixed, and `SeedSequence` would hold the GIL to mix it again."""

    def __init__(self, *parts: int | str) -> None:
        self._parts = parts
        self._children = 0

    def generate_state(self, n_words: int, dtype: Any = np.uint32) -> NDArray[Any]:
        return hashed(n_words, *self._parts).astype(dtype)

    def spawn(self, n_children: int) -> list[Any]:
        first, self._children = self._children, self._children + n_children
        return [_HashedSeed(*self._parts, child) for child in range(first, self._children)]


def generator(*parts: int | str) -> np.random.Generator:
    seed: Any = _HashedSeed(*parts)
    return np.random.Generator(np.random.PCG64(seed))


def sample_generator(seed: int, epoch: int, position: int) -> np.random.Generator:
    """The generator for the sample at `position` in an epoch's global order."""
    return generator("sample", seed, epoch, position)


def fresh_seed() -> int:
    """From torch's generator where there is one, which its loader seeds for each worker."""
    if (torch := sys.modules.get("torch")) is None:
        return int.from_bytes(os.urandom(8))
    return int(torch.randint(2**62, (), device="cpu"))


def global_seed(*parts: int | str) -> int:
    """For the global generators of a worker process, which may be seeded without a race."""
    return int(hashed(1, "global", *parts)[0])
