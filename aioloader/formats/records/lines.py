"""What formats of text share."""

import codecs

import numpy as np

from aioloader.errors import FormatError
from aioloader.formats.records.records import Cut, Limits, Records, find_byte
from aioloader.formats.shared.part import Position

LF, CR = 10, 13


def not_utf8(error: UnicodeDecodeError) -> ValueError:
    if error.reason == "unexpected end of data":
        return ValueError("it is cut short within a character, or is not UTF-8: pass its encoding=")
    return ValueError(
        f"byte 0x{error.object[error.start]:02x} is not UTF-8. Pass the file's encoding, such as "
        'encoding="cp1252"'
    )


def decode(record: bytes) -> str:
    try:
        return record.decode()
    except UnicodeDecodeError as error:
        raise not_utf8(error) from None


class TextRecords(Records):
    """A record is a line, unless a subclass splits otherwise."""

    def __init__(self, name: str, limits: Limits, head: bytes) -> None:
        super().__init__(name, limits)
        if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) or head[:8].count(0) > 2:
            raise FormatError(
                f'{name}, line 1: it is not UTF-8. Pass its encoding, such as encoding="utf-16"'
            )
        if head.startswith(b"PK\3\4"):
            raise FormatError(
                f"{name} is a zip archive or a workbook, not text: unpack or export it"
            )
        self.start = Position(0, len(head) - len(head.removeprefix(codecs.BOM_UTF8)), 1)
        self.newline = CR if LF not in head and head.count(CR) > 1 else LF

    def split(self, data: bytes, number: int, final: bool) -> Cut:
        ends = newlines = find_byte(data, self.newline or LF)
        used = int(ends[-1]) + 1 if len(ends) else 0
        if final and used < len(data):
            ends, used = np.append(ends, len(data)), len(data)
        starts = np.append(0, ends + 1)[:-1]
        returns = (np.frombuffer(data, np.uint8)[ends - 1] == CR) & (ends > starts)
        return Cut(starts, ends - returns, used, newlines=newlines)


def without_blanks(data: bytes, cut: Cut, filler: bytes) -> Cut:
    """Leave out the records that hold nothing but `filler`."""
    starts, stops = np.asarray(cut.starts, np.int64), np.asarray(cut.stops, np.int64)
    starts, stops = starts[filled := stops > starts], stops[filled]
    is_filler, values = np.zeros(256, bool), np.frombuffer(data, np.uint8)
    is_filler[list(filler)] = True
    keep = ~(is_filler[values[starts]] & is_filler[values[stops - 1]])
    for row in np.flatnonzero(~keep).tolist():
        keep[row] = bool(data[starts[row] : stops[row]].strip(filler))
    return cut._replace(starts=starts[keep], stops=stops[keep])
