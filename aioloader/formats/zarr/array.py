"""One Zarr array, read by rows. zarr-python interprets its metadata."""

import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from aioloader.errors import FormatError
from aioloader.formats.zarr import codecs
from aioloader.formats.zarr.chunks import Coordinates, Recent, Shard, read_chunks
from aioloader.formats.zarr.nodes import Node
from aioloader.runtime import blocking
from aioloader.sample import Array
from aioloader.storage import locations
from aioloader.storage.files import Files

_GUESSED_OBJECT_BYTES = 256
_CHUNKS_AT_ONCE = 256
_LFS_POINTER = b"version https://git-lfs"


class StoredArray:
    """`limit` bounds a chunk of text, whose size the metadata doesn't give. Its calls block."""

    def __init__(self, files: Files, node: Node, recent: Recent, limit: int) -> None:
        import zarr.storage

        self._files, self._node, self._recent = files, node, recent
        try:
            nowhere = zarr.storage.StorePath(zarr.storage.MemoryStore())
            self._interpret(zarr.Array.from_dict(nowhere, dict(node.document)), limit)
        except Exception as error:  # zarr-python and numcodecs raise every kind
            raise FormatError(f"can't read the array of {node.file.name}: {error}") from None

    def _interpret(self, array: Any, limit: int) -> None:
        document, dtype = self._node.document, np.dtype(array.dtype)
        self.shape: tuple[int, ...] = tuple(array.shape)
        self.chunks: tuple[int, ...] = tuple(array.chunks)
        if 0 in self.chunks and 0 not in self.shape:
            raise ValueError(f"its chunks of {self.chunks} are empty")
        self.dtype = np.dtype(object) if dtype.kind in "OT" else dtype.newbyteorder("=")
        size = _GUESSED_OBJECT_BYTES if self.dtype.hasobject else dtype.itemsize
        self.row_bytes = math.prod(self.shape[1:]) * size
        self.chunk_bytes = math.prod(self.chunks) * size
        self._key_of, self._fill = array.metadata.encode_chunk_key, array.fill_value
        if self._fill is None:
            self._fill = array.metadata.dtype.default_scalar()
        # A filter may store values in a wider type.
        most = limit if self.dtype.hasobject else 8 * self.chunk_bytes + 4096
        self._grid: tuple[int, ...] | None = None
        if document["zarr_format"] == 2:
            self._decode = codecs.of_version_2(document, dtype, self.chunks, most)
            return
        if document.get("storage_transformers"):
            raise ValueError("storage transformers are not supported")
        name, options = codecs.name_and_options((listed := document["codecs"])[0])
        if name == "sharding_indexed" and len(listed) == 1:
            self._grid = tuple(s // c for s, c in zip(array.shards, self.chunks, strict=True))
            listed, of_index = options["codecs"], options["index_codecs"]
            checksums = sum(codecs.name_and_options(codec)[0] == "crc32c" for codec in of_index)
            self._open_shard = functools.partial(
                Shard.open,
                self._files,
                decode=codecs.of_version_3(of_index, np.dtype("u8"), (*self._grid, 2), 0),
                size=16 * math.prod(self._grid) + 4 * checksums,
                at_start=options.get("index_location") == "start",
            )
        self._decode = codecs.of_version_3(listed, dtype, self.chunks, most)

    def rows(self, first: int, end: int) -> Array:
        if not self._node.file.remote:
            self._node.file.check_unchanged()
        if not self.row_bytes:
            return np.empty((end - first, *self.shape[1:]), self.dtype)
        step, pieces = self.chunks[0], []
        inner_first = min(end, -(-first // step) * step)
        inner_end = max(inner_first, end if end == self.shape[0] else end // step * step)
        for low, high in itertools.pairwise([first, inner_first, inner_end, end]):
            if low == high:
                continue
            if (low, high) == (inner_first, inner_end):
                pieces.append(self._whole_chunks(low, high))
            else:  # other blocks want the rest of these chunks
                start = low // step * step
                read = functools.partial(
                    self._whole_chunks, start, min(start + step, self.shape[0])
                )
                shared = self._recent.get((self, start), read)
                pieces.append(shared[low - start : high - start].copy())
        return pieces[0] if len(pieces) == 1 else np.concatenate(pieces)

    def _whole_chunks(self, first: int, end: int) -> Array:
        rows = np.empty((end - first, *self.shape[1:]), self.dtype)
        starts, stops = (first, *[0] * len(self.shape[1:])), (end, *self.shape[1:])
        spans = zip(starts, stops, self.chunks, strict=True)
        wanted = itertools.product(*(range(a // size, -(-b // size)) for a, b, size in spans))
        missing = False
        while some := list(itertools.islice(wanted, _CHUNKS_AT_ONCE)):
            for chunk, location, data in self._stored(some):
                blocking.checkpoint()
                corner = zip(chunk, self.chunks, starts, strict=True)
                target = rows[tuple(slice(n * s - at, (n + 1) * s - at) for n, s, at in corner)]
                if data is None:
                    target[...], missing = self._fill, True
                else:
                    target[...] = self._values(location, data)[tuple(map(slice, target.shape))]
        if missing:  # as every chunk is, once the array has been moved or deleted
            self._node.file.read_many([(0, 1)])
        return rows

    def _stored(self, chunks: Sequence[Coordinates]) -> Iterator[tuple[Coordinates, str, Any]]:
        """Each with its file and its bytes, which are None if it is missing."""
        if self._grid is None:
            places = list(map(self._location, chunks))
            yield from zip(chunks, places, read_chunks(self._files, places), strict=True)
            return
        shards: dict[Coordinates, dict[Coordinates, Coordinates]] = {}
        for chunk in chunks:
            outer, inner = zip(*map(divmod, chunk, self._grid), strict=True)
            shards.setdefault(outer, {})[chunk] = inner
        for outer, inside in shards.items():
            location = self._location(outer)
            shard = self._recent.get(
                (self, location), functools.partial(self._open_shard, location)
            )
            found = [None] * len(inside) if shard is None else shard.read(list(inside.values()))
            yield from zip(inside, itertools.repeat(location), found)

    def _location(self, coordinates: Coordinates) -> str:
        return locations.join(self._node.folder, self._key_of(coordinates))

    def _values(self, location: str, data: Any) -> Array:
        try:
            return self._decode(data)
        except MemoryError:
            raise
        except Exception as error:
            fault = f"is truncated or damaged: {error}"
            if data[: len(_LFS_POINTER)] == _LFS_POINTER:
                fault = "is a Git LFS pointer, not the data: run `git lfs pull`"
            raise FormatError(f"{locations.shown(location)} {fault}") from None
