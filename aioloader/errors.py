"""The errors that aioloader raises, one for each cause, and their text."""

import logging
import re
from typing import Any

# Controls but for the line feed, marks that reorder text, and the bytes of undecodable names.
_UNPRINTABLE = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """The text with escapes for whatever could steer a terminal, as a name or a reply might."""
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], text)


def _escape_log(record: logging.LogRecord) -> bool:
    if _UNPRINTABLE.search(message := record.getMessage()):
        record.msg, record.args = printable(message), None
    return True


logging.getLogger("aioloader").addFilter(_escape_log)


class AioloaderError(Exception):
    """Base of every error about data. Bad arguments raise `ValueError` or `TypeError`."""

    def __str__(self) -> str:
        return printable(super().__str__())


class FormatError(AioloaderError):
    """The bytes arrived, but are not what their format requires."""


class ColumnError(FormatError, ValueError):
    """An option names what the file doesn't have, so either may be at fault."""


class UnsavableError(TypeError, ValueError):
    """Either a value or its type may be what can't be saved."""


class UnusableFunctionError(TypeError):
    """A function can't be run where it has to be. No sample is at fault, so none is skipped."""


class StorageError(AioloaderError):
    """The bytes could not be listed or read."""

    _reason = "bad_reply", "the reply could not be read"
    """The kind of cause, and the message without the location."""


class SourceNotFoundError(StorageError, FileNotFoundError):
    """A `StorageError` that `except FileNotFoundError` also catches."""


class TooManyErrors(AioloaderError):
    """So many samples failed that going on would hide a fault. The last cause is chained."""


class OutageError(TooManyErrors):
    """An ingestion stopped, since its failures look like the network's and not the links'."""


class OutputMismatchError(AioloaderError, ValueError):
    """An ingestion's output was begun with another list or other options."""


class SampleError(AioloaderError):
    """One sample failed. The cause is chained.

    `index` is its index in the loader's dataset, `key` its path or its row in the source, and
    `stage` one of "fetch", "decode", "transform" and "collate".
    """

    def __init__(self, message: str, index: int, key: object, stage: str) -> None:
        super().__init__(message)
        self.index = index
        self.key = key
        self.stage = stage

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (str(self), self.index, self.key, self.stage)


class DamagedSampleError(SampleError, FormatError):
    """A damaged record, which `except FormatError` catches as it does a damaged file."""


def name_of_sample(index: int, key: object) -> str:
    if isinstance(key, int):
        return str(index) if key == index else f"{index} (row {key})"
    return f"{index} ({key})"


def sample_error(
    index: int, key: object, stage: str | None, cause: BaseException | None, hint: str = ""
) -> SampleError:
    assert cause is not None
    assert stage is not None
    reason = describe(cause)
    name = index if reason.startswith(f"{key}: ") and key != index else name_of_sample(index, key)
    message = f"{stage} failed for sample {name}: {reason}.{hint}"
    damaged = stage == "fetch" and isinstance(cause, FormatError)
    error = (DamagedSampleError if damaged else SampleError)(message, index, key, stage)
    error.__cause__ = cause
    return error


def describe(error: BaseException) -> str:
    """An error as a clause for use inside another message."""
    text = printable(str(error)).rstrip(".")
    if isinstance(error, AioloaderError):
        return text
    return f"{type(error).__name__}: {text}" if text else type(error).__name__
