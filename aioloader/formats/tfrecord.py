"""TFRecord files of `Example` or `SequenceExample`, without TensorFlow."""

import functools
import re
import struct
import zlib
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Unpack

import numpy as np

from aioloader import arguments, extras
from aioloader.codecs.image import EncodedImage
from aioloader.formats.records.content import Content
from aioloader.formats.records.dataset import MAX_RECORD_BYTES, RecordDataset
from aioloader.formats.records.records import Cut, Limits, Records
from aioloader.formats.records.zlib_file import ZLIB
from aioloader.formats.shared.dataset import RowOptions, Source
from aioloader.formats.shared.projection import listed, names
from aioloader.formats.shared.saved_options import snapshot
from aioloader.sample import IMAGE_MODES
from aioloader.storage.contents import Compression

_HEADER = struct.Struct("<QI")
_FRAME_BYTES = _HEADER.size + 4
_DTYPES = {"float_list": np.float32, "int64_list": np.int64}

# An Example is a SequenceExample without its second field, so one message reads both.
_MESSAGES = """
name: "example.proto" syntax: "proto3"
message_type { name: "Bytes"
  field { name: "value" number: 1 label: LABEL_REPEATED type: TYPE_BYTES } }
message_type { name: "Floats"
  field { name: "value" number: 1 label: LABEL_REPEATED type: TYPE_FLOAT } }
message_type { name: "Ints"
  field { name: "value" number: 1 label: LABEL_REPEATED type: TYPE_INT64 } }
message_type { name: "Feature" oneof_decl { name: "kind" }
  field { name: "bytes_list" number: 1 type_name: "Bytes" oneof_index: 0 }
  field { name: "float_list" number: 2 type_name: "Floats" oneof_index: 0 }
  field { name: "int64_list" number: 3 type_name: "Ints" oneof_index: 0 } }
message_type { name: "Steps"
  field { name: "steps" number: 1 label: LABEL_REPEATED type_name: "Feature" } }
message_type { name: "NamedFeature"
  field { name: "name" number: 1 type: TYPE_STRING }
  field { name: "value" number: 2 type_name: "Feature" } }
message_type { name: "NamedSteps"
  field { name: "name" number: 1 type: TYPE_STRING }
  field { name: "value" number: 2 type_name: "Steps" } }
message_type { name: "Context"
  field { name: "entries" number: 1 label: LABEL_REPEATED type_name: "NamedFeature" } }
message_type { name: "Lists"
  field { name: "entries" number: 1 label: LABEL_REPEATED type_name: "NamedSteps" } }
message_type { name: "Example"
  field { name: "context" number: 1 type_name: "Context" }
  field { name: "lists" number: 2 type_name: "Lists" } }
""".replace('type_name: "', 'type: TYPE_MESSAGE type_name: ".')


class _Reading(NamedTuple):
    raw: bool
    scalars: frozenset[str]
    images: frozenset[str]
    image_mode: str | None
    clips: frozenset[str]


class TFRecordDataset(RecordDataset):
    """A sample has a field for each feature: an array, or a list of bytes.

    Those in `scalars` are single values, and those in `images` are decoded. A sequence's feature
    is a list with one of those for each step. With `raw`, samples are `{"bytes"}`.
    """

    _format = "TFRecord"
    _endings = re.compile(r"(\.|_)(tfrecords?|tfrec)([-_.]\d+(-of-\d+)?)?(\.(zz|zlib|deflate))?$")
    _head_bytes = 4096

    def __init__(
        self,
        source: Source,
        *,
        raw: bool = False,
        scalars: Sequence[str] = (),
        images: Sequence[str] = (),
        image_mode: str | None = "RGB",
        max_record_bytes: int | str = MAX_RECORD_BYTES,
        allow_empty: bool = False,
        **options: Unpack[RowOptions],
    ) -> None:
        _checksum()
        super().__init__(
            source, max_record_bytes=max_record_bytes, allow_empty=allow_empty, **options
        )
        self._saved_options |= snapshot(
            raw=raw,
            scalars=scalars,
            images=images,
            image_mode=image_mode,
            max_record_bytes=max_record_bytes,
            allow_empty=allow_empty,
        )
        self._reading = _Reading(
            arguments.flag("raw", raw),
            frozenset(names("scalars", scalars) or ()),
            frozenset(names("images", images) or ()),
            arguments.choice("image_mode", image_mode, IMAGE_MODES),
            frozenset(self._conversions.media if self._conversions else ()),
        )
        if raw and (scalars or images):
            raise ValueError("with raw=True there are no features for scalars or images to name")

    def _compression_of(self, head: bytes) -> Compression | None:
        if starts_with_record(head):  # a length may look like gzip's first bytes
            return None
        return ZLIB if is_zlib(head) else super()._compression_of(head)

    def _records(self, content: Content, first: Any) -> Records:
        return _Examples(content.file.name, self._limits, self._reading)


@functools.cache
def _checksum() -> Callable[[bytes], int]:
    crc32c = extras.require("google_crc32c", "tfrecord", "TFRecord").value

    def masked(data: bytes) -> int:
        crc: int = crc32c(data)
        return (((crc >> 15) | (crc << 17)) + 0xA282EAD8) & 0xFFFFFFFF

    return masked


def starts_with_record(head: bytes) -> bool:
    return len(head) >= _HEADER.size and _HEADER.unpack_from(head)[1] == _checksum()(head[:8])


def is_zlib(head: bytes) -> bool:
    """Whether a file holds records in what TensorFlow calls the compression type ZLIB."""
    if not ZLIB.magic.match(head):
        return False
    stream = zlib.decompressobj()
    try:
        start = stream.decompress(head, _HEADER.size)
    except zlib.error:
        return False
    return starts_with_record(start) if start else stream.eof


@functools.cache
def _protobuf() -> tuple[Any, Any, Any]:
    def module(name: str) -> Any:
        return extras.require(f"google.protobuf.{name}", "tfrecord", "TFRecord")

    pool = module("descriptor_pool").DescriptorPool()  # our own, so TensorFlow's can't clash
    pool.Add(module("text_format").Parse(_MESSAGES, module("descriptor_pb2").FileDescriptorProto()))
    example = module("message_factory").GetMessageClass(pool.FindMessageTypeByName("Example"))
    return example, module("message").DecodeError, module("unknown_fields").UnknownFieldSet


class _Examples(Records):
    def __init__(self, name: str, limits: Limits, reading: _Reading) -> None:
        super().__init__(name, limits)
        self._reading = reading
        if not reading.raw:
            _protobuf()

    def split(self, data: bytes, number: int, final: bool) -> Cut:
        checksum, edges, problem, needed = _checksum(), [0], None, 0
        while (start := edges[-1]) + _HEADER.size <= len(data):
            length, expected = _HEADER.unpack_from(data, start)
            if checksum(data[start : start + 8]) != expected:
                problem = "the CRC of its length is wrong: the file is damaged, or is no TFRecord"
                break
            if start + length + _FRAME_BYTES > len(data):
                needed = length + _FRAME_BYTES
                break
            edges.append(start + length + _FRAME_BYTES)
        if final and problem is None and edges[-1] < len(data):
            problem = "the file is truncated: it is cut short here"
            if needed > self.limits.record_bytes:
                problem += f", and {self.limits.too_large()}"
        return Cut(edges[:-1], edges[1:], edges[-1], problem, needed)

    def parse(self, record: bytes) -> dict[Any, Any]:
        data, reading = record[_HEADER.size : -4], self._reading
        if _checksum()(data) != int.from_bytes(record[-4:], "little"):
            raise ValueError("its CRC is wrong: the record is damaged")
        if reading.raw:
            return {"bytes": data}
        example = _parse_example(data)
        sample = {
            entry.name: self._value(entry.name, entry.value) for entry in example.context.entries
        }
        for entry in example.lists.entries:
            if entry.name in sample:
                raise ValueError(f'its context and its sequences both have "{entry.name}"')
            sample[entry.name] = [self._value(entry.name, step) for step in entry.value.steps]
        if not sample.keys() >= (named := reading.scalars | reading.images):
            absent = min(named.difference(sample))
            raise ValueError(f'it has no feature "{absent}". It has {listed(sorted(sample))}')
        return dict(sorted(sample.items()))  # writers store them in no fixed order

    def _value(self, name: str, feature: Any) -> Any:
        kind, reading = feature.WhichOneof("kind"), self._reading
        stored: Any = getattr(feature, kind).value if kind else ()
        values: Any = np.array(stored, _DTYPES[kind]) if kind in _DTYPES else list(stored)
        if name in reading.images:
            if kind in _DTYPES:
                raise ValueError(
                    f'"{name}" is among images, but holds numbers, not a file\'s bytes'
                )
            values = [EncodedImage(data, reading.image_mode) for data in values]
            return values[0] if len(values) == 1 else values
        if name in reading.clips and len(values) == 1:
            return stored[0]
        if name not in reading.scalars:
            return values
        if len(values) != 1:
            raise ValueError(f'"{name}" is among scalars, but holds {len(values)} values')
        return stored[0]


def _parse_example(data: bytes) -> Any:
    message, decode_error, unknown_fields = _protobuf()
    try:
        example = message.FromString(data)
        parts = example, example.context, example.lists, *example.context.entries[:1]
        if not any(len(unknown_fields(part)) for part in parts):
            return example
    except decode_error:
        pass
    raise ValueError("it is no Example or SequenceExample. Pass raw=True to get its bytes")
