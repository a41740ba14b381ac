"""Whether two cells seem to be of one kind, which a name and the data under it never are."""

import re
from collections.abc import Iterable, Sequence

NUMBER = re.compile(r"\s*[-+]?(\d+([.,]\d*)?|[.,]\d+)([eE][-+]?\d+)?\s*")

_FILE_ENDING = re.compile(r".(\.[a-z][a-z0-9]{1,4})$")
_DIGIT = re.compile(r"\d")
_DIGITS_OF_AN_ID = 4


def first_like(cell: str, others: Iterable[str]) -> int | None:
    """The place of the first of the others that is like the cell. Empty cells are like none."""
    if not (text := cell.strip()):
        return None
    marks = _marks(text)
    for place, other in enumerate(map(str.strip, others)):
        if other == text or (marks and marks & _marks(other)):
            return place
    return None


def is_above_another_kind(cell: str, others: Sequence[str]) -> bool:
    """Whether it is a plain word, and the others are all files, URLs, dates or ids."""
    text = cell.strip()
    is_word = text.isidentifier() and not _DIGIT.search(text)
    return is_word and len(others) > 1 and all(_marks(other.strip()) for other in others)


def _marks(text: str) -> set[tuple[str, str]]:
    """What cells of one kind may share: a file ending, being a URL, or the form of a date or id."""
    marks = set()
    if ending := _FILE_ENDING.search(text[-6:].lower()):
        marks.add(("ending", ending[1]))
    if text.startswith(("http://", "https://")):
        marks.add(("url", ""))
    form, digits = _DIGIT.subn("0", text[:80])
    if digits >= _DIGITS_OF_AN_ID and not NUMBER.fullmatch(text):
        marks.add(("form", form))
    return marks
