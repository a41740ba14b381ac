"""MessagePack: values one after another, or one array of them."""

import itertools
import json
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Unpack

from aioloader import arguments
from aioloader.codecs.msgpack import TooDeep, decode_msgpack, library
from aioloader.errors import FormatError
from aioloader.formats.records.content import Content
from aioloader.formats.records.dataset import HEAD_BYTES, MAX_RECORD_BYTES
from aioloader.formats.records.floats import MOST_SEARCHED_BY_NAME, UntypedDataset, UntypedRecords
from aioloader.formats.records.one_object import keys_of, refuse_rows_in_one_object
from aioloader.formats.records.part import RecordPart
from aioloader.formats.records.records import MAX_DEPTH, Cut, Limits, Records, as_sample
from aioloader.formats.shared.dataset import ManifestOptions, Source
from aioloader.formats.shared.part import Position
from aioloader.formats.shared.saved_options import snapshot
from aioloader.storage.files import File

_ARRAYS = {*range(0x90, 0xA0), 0xDC, 0xDD}
_MAPS = {*range(0x80, 0x90), 0xDE, 0xDF}
_A_FLOAT = rb"[\xca\xcb]"
_SIZE_BYTES = {0xC6: 4, 0xC9: 4, 0xDB: 4, 0xDD: 4, 0xDF: 4}


class MsgpackDataset(UntypedDataset):
    """A sample for each value in the file or, if it holds one array, for each item of that.

    A value that is no map is `{"value": ...}`. `array` says which kind of file it is. `field` and
    `floats` are as in `JsonDataset`.
    """

    _format = "MessagePack"
    _endings = re.compile(r"\.(msgpack|mpk|mp|msg)$")

    def __init__(
        self,
        source: Source,
        *,
        array: bool | None = None,
        max_record_bytes: int | str = MAX_RECORD_BYTES,
        max_depth: int = MAX_DEPTH,
        field: str | Sequence[str] | None = None,
        allow_empty: bool = False,
        floats: Sequence[str] = (),
        **options: Unpack[ManifestOptions],
    ) -> None:
        library()
        super().__init__(
            source,
            floats,
            max_record_bytes=max_record_bytes,
            max_depth=max_depth,
            allow_empty=allow_empty,
            **options,
        )
        self._saved_options |= snapshot(
            array=array,
            max_record_bytes=max_record_bytes,
            max_depth=max_depth,
            field=field,
            allow_empty=allow_empty,
            floats=floats,
        )
        self._array = None if array is None else arguments.flag("array", array)
        self._keys = keys_of(field, array)

    def _recipe(self) -> object:
        return self._array, self._keys, self._projection

    def _open_first(self, files: Iterator[File]) -> RecordPart:
        opened = [next(files)]
        if self._array is None and self._keys is None:
            opened += refuse_rows_in_one_object(self._open_part(opened[0], None), files)
        return super()._open_first(itertools.chain(opened, files))

    def _records(self, content: Content, first: Any) -> Records:
        head, records = content.head(HEAD_BYTES), _Values(content.file.name, self._limits)
        if self._keys and head:
            records.expect_array_at(self._keys, content.chunks(0))
            return records
        array = self._array
        if array is None and head and head[0] in _ARRAYS:
            stops = records.split(head, 0, final=False).stops
            array = not stops or stops[0] == len(head)
            # A last shard of one record must not pass for an array of them.
            array = records.is_one_array = array and (
                first is None or first.is_one_array is not False
            )
        if array and head:
            records.expect_array(head)
        return records


class _Values(UntypedRecords):
    def __init__(self, name: str, limits: Limits) -> None:
        super().__init__(name, limits)
        self._count: int | None = None
        self._values_after: int | None = None
        """If the array is within maps, how many of their keys and values follow it."""
        self.is_one_array: bool | None = None
        """As guessed. None if it starts with no array."""

    def expect_array(self, head: bytes) -> None:
        unpacker = _unpacker(head)
        try:
            self._count = unpacker.read_array_header()
        except (ValueError, library().OutOfData):
            raise FormatError(f"{self.name}, byte 0: it is cut short, or is no array") from None
        self.start, self.in_array = Position(0, unpacker.tell()), True

    def expect_array_at(self, keys: Sequence[str], chunks: Iterator[bytes]) -> None:
        walk, after = _Walk(chunks), 0
        try:
            for key in keys:
                left = walk.take(walk.unpacker.read_map_header)
                while left and walk.take(walk.unpacker.unpack) != key:
                    walk.take(walk.unpacker.skip)
                    left -= 1
                if not left:
                    raise ValueError(key)
                after += 2 * (left - 1)
            self._count = walk.take(walk.unpacker.read_array_header)
        except (ValueError, library().UnpackException):
            field = json.dumps(keys[0] if len(keys) == 1 else keys)
            raise FormatError(
                f"{self.name}: it is cut short, or is no map with an array at field={field}"
            ) from None
        self.start, self.in_array, self._values_after = (
            Position(0, walk.unpacker.tell()),
            True,
            after,
        )

    def fault_after_records(self, rest: Iterator[bytes]) -> str | None:
        walk = _Walk(rest)
        try:
            for _ in range(self._values_after or 0):
                walk.take(walk.unpacker.skip)
        except (ValueError, library().UnpackException):
            return "the file is damaged or cut short after the array"
        if walk.unpacker.read_bytes(1) or any(rest):
            return "more follows the map. field= is for a file that is one map"
        return None

    def is_object(self, record: bytes) -> bool:
        return record[0] in _MAPS

    def split(self, data: bytes, number: int, final: bool) -> Cut:
        msgpack, unpacker = library(), _unpacker(data)
        edges, problem = [0], None
        try:
            for _ in range(len(data) if self._count is None else self._count - number):
                unpacker.skip()  # it builds nothing, whatever sizes are declared
                edges.append(unpacker.tell())
        except msgpack.OutOfData:
            pass
        except msgpack.StackError:
            problem = self.limits.too_deep()
        except ValueError:
            problem = "it is not valid MessagePack"
        used, owed = (
            edges[-1],
            None if self._count is None else self._count - number - len(edges) + 1,
        )
        if owed == 0 and self._values_after is not None:
            return Cut(edges[:-1], edges[1:], used, ended=True)
        if owed == 0 and used < len(data):
            problem = "more follows the array. If each array is a record, pass array=False"
        elif final and problem is None and (owed or used < len(data)):
            problem = "the file is truncated: it is cut short here"
        declared = (
            data[used + 1 : used + 1 + _SIZE_BYTES.get(data[used], 0)]
            if data[used : used + 1]
            else b""
        )
        return Cut(edges[:-1], edges[1:], used, problem, int.from_bytes(declared))

    def float_patterns(self, names: set[str], first_byte: int) -> list[bytes]:
        if "value" in names or len(names) > MOST_SEARCHED_BY_NAME:
            return [_A_FLOAT]
        return [re.escape(name.encode()) + _A_FLOAT for name in names]

    def decode(self, record: bytes) -> dict[Any, Any]:
        try:
            return as_sample(decode_msgpack(record, self.limits.depth))
        except TooDeep:
            raise ValueError(self.limits.too_deep()) from None


class _Walk:
    """An unpacker that is fed as it goes."""

    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks = chunks
        self.unpacker = library().Unpacker(strict_map_key=False)

    def take(self, step: Callable[[], Any]) -> Any:
        while True:
            try:
                return step()
            except library().OutOfData:
                if (chunk := next(self._chunks, None)) is None:
                    raise
                self.unpacker.feed(chunk)


def _unpacker(data: bytes) -> Any:
    unpacker = library().Unpacker(max_buffer_size=max(1, len(data)))
    unpacker.feed(data)
    return unpacker
