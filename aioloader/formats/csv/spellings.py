"""The ways in which a column may write numbers. The patterns suit both `re` and RE2.

Each matches only text that converts without loss: `007`, `+49` and 20 digits stay text.
"""

import functools
import re
from collections.abc import Collection, Sequence
from typing import NamedTuple

_LARGEST = str(2**63 - 1)
_JUST_BELOW = "|".join(
    rf"{_LARGEST[:n]}[{0 if n else 1}-{int(digit) - 1}]\d{{{18 - n}}}"
    for n, digit in enumerate(_LARGEST)
    if digit != "0"
)
_INT64 = rf"(?:0|[1-9]\d{{0,17}}|{_JUST_BELOW}|{_LARGEST})"
_EXACT = r"(?:0|[1-9]\d{0,14})"  # in a float64
_EXPONENT = r"(?:[eE][-+]?(?:[01]?\d{1,2}|2[0-8]\d))?"
_THIN = "\u00a0\u202f"  # spaces that only a locale puts in a number. A plain one may part a list
_SPECIAL = r"[nN][aA][nN]|-?[iI][nN][fF](?:inity)?"


def _grouped(marks: str) -> str:
    return rf"[1-9]\d{{0,2}}(?:[{marks}]\d{{3}}){{1,4}}"


def _extreme(mark: str) -> str:
    """Near the ends of float64, past which a number would become zero or infinite."""
    powers = r"[-+]?(?:29\d|30[0-7])|-3(?:0[89]|1\d|2[0-3])"
    return rf"[1-9](?:[{mark}]\d+)?[eE](?:{powers})|1(?:[{mark}][0-7]\d*)?[eE]\+?308"


def _decimal(mark: str, group: str | None) -> str:
    plain = rf"(?:{_EXACT}|(?:0|[1-9]\d{{0,16}})[{mark}]\d+|[{mark}]\d+){_EXPONENT}"
    grouped = rf"|{_grouped(group)}(?:[{mark}]\d+)?" if group else ""
    bare_point = rf"|{_EXACT}\." * (mark == ".")
    return rf"-?(?:{plain}{grouped}{bare_point}|{_extreme(mark)})|{_SPECIAL}"


def _any_decimal(mark: str) -> str:
    return rf"[-+]?(?:\d+(?:[{mark}]\d*)?|[{mark}]\d+){_EXPONENT}|-?(?:{_extreme(mark)})|{_SPECIAL}"


class Spelling(NamedTuple):
    name: str
    kind: type
    pattern: str
    group: str = ""
    mark: str = "."

    @property
    def plain(self) -> bool:
        return not self.group and self.mark == "."

    def cell_pattern(self, missing: Sequence[str]) -> str:
        others = "".join(f"|{re.escape(word)}" for word in missing)
        return f" *(?:(?:{self.pattern}{others}) *)?"


@functools.lru_cache(256)
def compiled(pattern: str) -> re.Pattern[str]:
    return re.compile(pattern, re.ASCII)


BLANK = Spelling("blank", type(None), "")
BOOL = Spelling("bool", bool, "true|false|True|False|TRUE|FALSE")
SHORT = Spelling("short", int, f"-?{_EXACT}")
"""Integers that every spelling of numbers takes."""
INT = Spelling("int", int, f"-?{_INT64}|-{2**63}")
FLOAT = Spelling("float", float, _decimal(".", None))
COMMA_INT = Spelling("comma int", int, f"-?(?:{_EXACT}|{_grouped(',')})", ",")
POINT_INT = Spelling("point int", int, f"-?(?:{_EXACT}|{_grouped('.')})", ".")
SPACED_INT = Spelling("spaced int", int, f"-?(?:{_EXACT}|{_grouped(_THIN)})", _THIN)
GROUPED = Spelling("grouped", float, _decimal(".", f",{_THIN}"), f",{_THIN}")
COMMA = Spelling("comma", float, _decimal(",", f".{_THIN}"), f".{_THIN}", ",")
FRACTIONS = Spelling("fractions", float, r"-?[\d.]*,\d+")
"""Only a sign: lists of labels with a comma between them would not all have two."""
ADDRESSES = Spelling("addresses", str, r"\d{1,3}(?:\.\d{1,3}){3}")
"""Only a sign: these may as well be IP addresses."""
TEXT = Spelling("text", str, "")
_INTS = SHORT, INT, SPACED_INT, COMMA_INT, POINT_INT
SURVEYED: tuple[Spelling, ...] = (BLANK, BOOL, *_INTS, FLOAT, GROUPED, COMMA, FRACTIONS, ADDRESSES)
INCLUDED_IN = {BLANK: SURVEYED, SHORT: SURVEYED[2:-2], FLOAT: (GROUPED,)}
"""What needs no test once a column has fitted another."""

_BY_MARK = {
    ".": (BOOL, INT, SPACED_INT, COMMA_INT, FLOAT, GROUPED),
    ",": (BOOL, INT, SPACED_INT, POINT_INT, COMMA),
}


def with_mark(mark: str, fits: Collection[Spelling], kind: type | None = None) -> Spelling | None:
    """The first that fits, of this kind if one is given."""
    found = (one for one in _BY_MARK[mark] if one in fits and kind in (None, one.kind))
    return next(found, None)


def lenient(kind: type, mark: str) -> Spelling:
    """For a declared type, under which `007` and `+7` are seven."""
    if kind is bool:
        return Spelling("declared", bool, f"{BOOL.pattern}|0|1")
    if kind is int:
        return Spelling("declared", int, f"[-+]?0*{_INT64}|-{2**63}")
    return Spelling("declared", float, _any_decimal(mark), mark=mark)


def marks_that_fit(fits: Collection[Spelling]) -> set[str]:
    """The decimal marks under which a column is numbers. Empty if it makes no difference."""
    if not {BLANK, BOOL, INT, SPACED_INT}.isdisjoint(fits):
        return set()
    return {mark for mark in _BY_MARK if with_mark(mark, fits)}
