"""Changes to text. Words are what white space separates, and the white space is kept."""

import itertools
import re
from typing import Any

import numpy as np

from aioloader import arguments
from aioloader.transforms.base import Transform
from aioloader.transforms.fields import TEXT

_WORD = re.compile(r"(\S+)")
_DELETE, _REPLACE, _INSERT, _SWAP = range(4)


def as_text(value: Any, transform: Transform) -> str:
    if not isinstance(value, str):
        raise TypeError(f"{type(transform).__name__} needs text, not {type(value).__name__}")
    return value


class Lowercase(Transform):
    """As `str.lower`."""

    _kind = TEXT

    def _change(self, value: Any, rng: Any) -> Any:
        return as_text(value, self).lower()


class _OnWords(Transform):
    _kind, _random = TEXT, True

    def __init__(self, p: float = 0.1) -> None:
        self.p = arguments.fraction("p", p)

    def _split(self, value: Any) -> tuple[list[str], list[str]]:
        """The words, and the white space before, between and after them."""
        parts = _WORD.split(as_text(value, self))
        return parts[1::2], parts[::2]


def _join(words: list[str], gaps: list[str]) -> str:
    return gaps[0] + "".join(word + gap for word, gap in zip(words, gaps[1:], strict=True))


class RandomWordDrop(_OnWords):
    """Leave out each word with probability `p`. One always remains."""

    def _change(self, value: Any, rng: Any) -> Any:
        words, gaps = self._split(value)
        if not words:
            return value
        draws = rng.random(len(words))
        kept = np.flatnonzero(draws >= self.p).tolist() or [int(draws.argmax())]
        # Of the gaps that come together, a line break outlives a space.
        between = [
            max(gaps[left + 1 : right + 1], key=lambda gap: gap.count("\n"))
            for left, right in itertools.pairwise(kept)
        ]
        return _join([words[place] for place in kept], [gaps[0], *between, gaps[-1]])


class RandomWordSwap(_OnWords):
    """Swap each word with the next, with probability `p`. None moves twice."""

    def _change(self, value: Any, rng: Any) -> Any:
        words, gaps = self._split(value)
        moved = -1
        for place in np.flatnonzero(rng.random(max(0, len(words) - 1)) < self.p).tolist():
            if place != moved:
                words[place], words[place + 1], moved = words[place + 1], words[place], place + 1
        return _join(words, gaps)


class CharacterNoise(Transform):
    """Typing errors: with probability `p`, a character other than white space is deleted,
    replaced, followed by another, or swapped with the next.

    New characters come from `alphabet`, or else from the text itself, so that any script works.
    """

    _kind, _random = TEXT, True

    def __init__(self, p: float = 0.05, alphabet: str | None = None) -> None:
        self.p = arguments.fraction("p", p)
        if alphabet is not None and not as_text(alphabet, self):
            raise ValueError("alphabet is empty")
        self.alphabet = alphabet

    def _change(self, value: Any, rng: Any) -> Any:
        text = as_text(value, self)
        places = np.flatnonzero(rng.random(len(text)) < self.p).tolist()
        letters, alphabet, moved = list(text), self.alphabet or "".join(text.split()), -1
        for place, (kind, pick) in zip(places, rng.random((len(places), 2)).tolist(), strict=True):
            if place == moved or text[place].isspace():
                continue
            new, following = alphabet[int(pick * len(alphabet))], text[place + 1 : place + 2]
            edit = int(kind * (_SWAP + bool(following.strip())))
            if edit == _SWAP:
                letters[place], letters[place + 1], moved = following, text[place], place + 1
            else:
                letters[place] = {_DELETE: "", _REPLACE: new, _INSERT: text[place] + new}[edit]
        return "".join(letters)
