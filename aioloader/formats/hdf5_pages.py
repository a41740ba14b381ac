"""A remote HDF5 file, fetched page by page as h5py asks for it."""

from typing import Any

from aioloader.storage.files import File, FileObject, Range

_PAGE_BYTES = 16 * 1024
_MOST_PAGES_KEPT = 64


class Pages(FileObject):
    """A remote file for h5py, which fails at a read of what has not been fetched."""

    def __init__(self, file: File, kept: dict[int, bytes]) -> None:
        super().__init__(file)
        self._kept, self._pages, self._ahead = kept, dict(kept), 1
        self.lacking: Range | None = None

    def readinto(self, buffer: Any) -> int:
        start, stop = self._position, min(self._position + len(buffer), self._file.size)
        pages = range(start // _PAGE_BYTES, -(-stop // _PAGE_BYTES)) if start < stop else range(0)
        if absent := [page for page in pages if page not in self._pages]:
            self.lacking = self.lacking or (absent[0], absent[-1] + 1)
            raise OSError("not fetched yet")
        data = b"".join(self._pages[page] for page in pages)[start % _PAGE_BYTES :][
            : max(0, stop - start)
        ]
        memoryview(buffer).cast("B")[: len(data)] = data
        self._position += len(data)
        return len(data)

    def fetch(self) -> None:
        """More each time that reading goes on where it stopped, as it does from chunk to chunk."""
        assert self.lacking is not None
        (first, end), self.lacking = self.lacking, None
        self._ahead = min(2 * self._ahead, 16) if first - 1 in self._pages else 1
        data = self._file.read(first * _PAGE_BYTES, max(end, first + self._ahead) * _PAGE_BYTES)
        for page, start in enumerate(range(0, len(data), _PAGE_BYTES), first):
            self._pages[page] = data[start : start + _PAGE_BYTES]
        if len(self._kept) < _MOST_PAGES_KEPT and end - first == 1:  # headers, which all reads need
            self._kept[first] = self._pages[first]
