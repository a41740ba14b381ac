"""Randomness as a pure function of the seed, a purpose and a place.

What `hashed` and `scramble` return decides the order of samples, which is part of the state
format: changing either needs a new state version.
"""

import hashlib
from typing import Any

import numpy as np
from numpy.typing import NDArray


def hashed(words: int, *parts: int | str) -> NDArray[np.uint64]:
    """Up to eight 64-bit words that depend on every part."""
    text = "/".join(map(str, parts)).encode()
    return np.frombuffer(hashlib.blake2b(text).digest(), "<u8", words)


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


def generator(*parts: int | str) -> "np.random.Generator":
    return np.random.Generator(np.random.PCG64(hashed(2, *parts).view("<u4")))


def sample_generator(seed: int, epoch: int, position: int) -> "np.random.Generator":
    """The generator for the sample at `position` in an epoch's global order."""
    return generator("sample", seed, epoch, position)
