"""A shuffle that is computed on demand, so that its length costs neither time nor memory."""

import numpy as np
from numpy.typing import NDArray

from aioloader.sample import Indices
from aioloader.sampling.seeds import hashed, scramble

_ROUNDS = 6
_LARGEST_TABLE = 4096


class Permutation:
    """A keyed bijection on `range(length)`.

    A Feistel network permutes the next power of two, and a result past the end is put through
    it again until it lands inside. Such a network mixes few bits poorly, so short lengths sort
    hashes instead.
    """

    def __init__(self, length: int, *key: int | str) -> None:
        self._length = length
        self._keys = hashed(_ROUNDS, *key, length)
        self._table: Indices | None = None
        if length <= _LARGEST_TABLE:
            hashes = scramble(scramble(np.arange(length), self._keys[0]), self._keys[1])
            self._table = np.argsort(hashes, kind="stable").astype(np.int64)

    def __call__(self, positions: Indices) -> Indices:
        if self._table is not None:
            return self._table[positions]
        values = self._encipher(positions.astype(np.uint64))
        outside = np.flatnonzero(values >= self._length)
        while outside.size:
            values[outside] = again = self._encipher(values[outside])
            outside = outside[again >= self._length]
        return values.view(np.int64)

    def _encipher(self, values: NDArray[np.uint64]) -> NDArray[np.uint64]:
        bits = (self._length - 1).bit_length()
        high_bits, low_bits = bits // 2, bits - bits // 2
        high, low = values >> np.uint64(low_bits), values & np.uint64((1 << low_bits) - 1)
        for key in self._keys:
            high ^= scramble(low, key) >> np.uint64(64 - high_bits)
            high, low, high_bits, low_bits = low, high, low_bits, high_bits
        high <<= np.uint64(low_bits)
        high |= low
        return high
