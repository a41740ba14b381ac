"""A list of paths that stays small at millions of entries."""

import os
from array import array


class PathList:
    """Paths packed into one buffer: their bytes plus 8 each, and nothing for the GC to visit."""

    def __init__(self) -> None:
        self._text = bytearray()
        self._offsets = array("q", [0])

    def append(self, path: str) -> None:
        self._text += os.fsencode(path)
        self._offsets.append(len(self._text))

    def __len__(self) -> int:
        return len(self._offsets) - 1

    def __getitem__(self, index: int) -> str:
        return os.fsdecode(bytes(self._text[self._offsets[index] : self._offsets[index + 1]]))
