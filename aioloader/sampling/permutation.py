"""A shuffle that is computed on demand, so that its length costs neither time nor memory."""

import itertools
from collections.abc import Callable

import numpy as np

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
        keys = hashed(_ROUNDS, *key, length)
        self._table: Indices | None = None
        if length <= _LARGEST_TABLE:
            hashes = scramble(scramble(np.arange(length), keys[0]), keys[1])
            self._table = np.argsort(hashes, kind="stable").astype(np.int64)
            return
        bits = (length - 1).bit_length()
        self._low_bits = bits - bits // 2
        widths = itertools.cycle([(self._low_bits, bits // 2), (bits // 2, self._low_bits)])
        self._rounds = [_round_function(key, *next(widths)) for key in keys]

    def __call__(self, positions: Indices) -> Indices:
        if self._table is not None:
            return self._table[positions]
        values = self._encipher(positions)
        outside = np.flatnonzero(values >= self._length)
        while outside.size:
            values[outside] = again = self._encipher(values[outside])
            outside = outside[again >= self._length]
        return values

    def _encipher(self, values: Indices) -> Indices:
        low_bits = self._low_bits
        high, low = values >> low_bits, values & ((1 << low_bits) - 1)
        for round_function in self._rounds:  # an even count, so the halves end where they began
            high ^= round_function(low)
            high, low = low, high
        high <<= low_bits
        high |= low
        return high


def _round_function(key: np.uint64, bits_in: int, bits_out: int) -> Callable[[Indices], Indices]:
    def compute(half: Indices) -> Indices:
        return (scramble(half, key) >> np.uint64(64 - bits_out)).view(np.int64)

    # The same values either way, and a lookup is five times as fast.
    return compute(np.arange(1 << bits_in)).take if 1 << bits_in <= _LARGEST_TABLE else compute
