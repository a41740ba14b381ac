"""From the bytes of a chunk to its values.

zarr-python's own pipeline takes several tasks and a thread hop for each chunk, and unpacks a chunk
to any size. So numcodecs and the decompressors are called directly.
"""

import bz2
import functools
import importlib
import lzma
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from zlib_ng import zlib_ng as zlib

from aioloader.sample import Array
from aioloader.storage.contents import ZSTD_MODULE

Step = Callable[[Any], Any]

_OF_BYTES = {"blosc", "crc32c", "gzip", "zstd", "vlen-bytes", "vlen-utf8"} | {
    f"numcodecs.{name}"
    for name in (
        *("adler32", "blosc", "bz2", "crc32", "crc32c", "fletcher32", "gzip"),
        *("jenkins_lookup3", "lz4", "lzma", "shuffle", "zlib", "zstd"),
    )
}
_OF_VALUES = {f"numcodecs.{name}" for name in ("bitround", "delta", "fixedscaleoffset", "quantize")}


class Decoder(NamedTuple):
    steps: list[Step]
    dtype: np.dtype[Any]
    """As stored."""
    shape: tuple[int, ...]
    axes: tuple[int, ...]
    """In the order in which they are stored."""

    def __call__(self, data: Any) -> Array:
        """Each codec has errors of its own."""
        for step in self.steps:
            data = step(data)
        if isinstance(data, np.ndarray):
            values = data.reshape(-1, order="A")
            values = values if values.dtype.hasobject else values.view(self.dtype)
        else:
            values = np.frombuffer(data, self.dtype)
        if values.size != math.prod(self.shape):
            raise ValueError(f"it holds {values.size:,} values of {math.prod(self.shape):,}")
        stored: Array = values.reshape([self.shape[axis] for axis in self.axes])
        return stored.transpose([self.axes.index(axis) for axis in range(len(self.axes))])


def of_version_2(
    document: Mapping[str, Any], dtype: np.dtype[Any], shape: tuple[int, ...], most: int
) -> Decoder:
    """No step may give more than `most` bytes."""
    configs = [document.get("compressor"), *reversed(document.get("filters") or ())]
    axes = tuple(range(len(shape)))[:: -1 if document["order"] == "F" else 1]
    steps = [_step(config, math.prod(shape), most) for config in configs if config]
    return Decoder(steps, dtype, shape, axes)


def of_version_3(
    codecs: Sequence[Any], dtype: np.dtype[Any], shape: tuple[int, ...], most: int
) -> Decoder:
    steps, axes, plain = list[Step](), tuple(range(len(shape))), True
    for name, options in (named := list(map(name_and_options, codecs))):
        if name == "transpose":
            axes, plain = tuple(axes[axis] for axis in options["order"]), False
        elif name == "bytes":
            if endian := options.get("endian"):
                dtype, plain = dtype.newbyteorder(endian[0]), plain and endian == "little"
        elif name in _OF_BYTES or name in _OF_VALUES:
            # Blosc's own header says all that decoding needs.
            config = {} if name == "blosc" else options
            if name in ("numcodecs.delta", "numcodecs.fixedscaleoffset", "numcodecs.quantize"):
                config = {"dtype": dtype.str, **config}
            elif name == "numcodecs.shuffle":
                config = {"elementsize": dtype.itemsize, **config}
            config = {**config, "id": name.removeprefix("numcodecs.")}
            steps.insert(0, _step(config, math.prod(shape), most))
        else:
            raise ValueError(f'the codec "{name}" is not supported in this place')
    if not plain and (filters := _OF_VALUES.intersection(name for name, _ in named)):
        raise ValueError(f'"{min(filters)}" is not supported on transposed or big-endian values')
    return Decoder(steps, dtype, shape, axes)


def name_and_options(codec: Any) -> tuple[str, dict[str, Any]]:
    return (
        (codec, {}) if isinstance(codec, str) else (codec["name"], codec.get("configuration", {}))
    )


def _step(config: Mapping[str, Any], count: int, most: int) -> Step:
    import numcodecs

    name = config["id"]
    if name == "pickle":
        raise ValueError("it holds pickles, which could run any code")
    streams: dict[str, Callable[[], Any]] = {
        "gzip": lambda: zlib.decompressobj(16 + zlib.MAX_WBITS),
        "zlib": zlib.decompressobj,
        "bz2": bz2.BZ2Decompressor,
        "zstd": importlib.import_module(ZSTD_MODULE).ZstdDecompressor,
        "lzma": lambda: lzma.LZMADecompressor(
            form := config.get("format", lzma.FORMAT_XZ),
            filters=config.get("filters") if form == lzma.FORMAT_RAW else None,
        ),
    }
    if name in streams:
        return functools.partial(_unpack, streams[name], most)
    codec = numcodecs.get_codec(dict(config))

    def decode(data: Any) -> Any:
        # These trust their headers, and would allocate or read whatever a damaged one says.
        if name in ("blosc", "lz4") and _number(data, 4 * (name == "blosc")) > most:
            raise ValueError(f"it unpacks to more than {most:,} bytes")
        if name == "blosc" and not 16 <= _number(data, 12) <= memoryview(data).nbytes:
            raise ValueError("it is cut short")
        if name.startswith("vlen-") and _number(data, 0) != count:
            raise ValueError(f"it holds {_number(data, 0):,} values of {count:,}")
        return codec.decode(data)

    return decode


def _number(data: Any, start: int) -> int:
    return int.from_bytes(memoryview(data).cast("B")[start : start + 4], "little")


def _unpack(start: Callable[[], Any], most: int, data: Any) -> bytes:
    pieces, size = list[bytes](), 0
    while len(data) or not pieces:
        stream = start()
        pieces.append(stream.decompress(data, most - size + 1))
        if (size := size + len(pieces[-1])) > most:
            raise ValueError(f"it unpacks to more than {most:,} bytes")
        if not stream.eof:
            raise ValueError("it is cut short")
        data = stream.unused_data
    return b"".join(pieces)
