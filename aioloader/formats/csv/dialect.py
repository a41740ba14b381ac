"""How a CSV file is written: its delimiter and its quotes."""

import functools
import importlib.util
from collections.abc import Iterable
from typing import Any, NamedTuple

QUOTE_ADVICE = "If quotes are plain text in this file, pass quotechar=None"


@functools.cache
def _csv() -> Any:
    """The standard reader, in a copy of its module, since its limit on fields is a global."""
    spec = importlib.util.find_spec("_csv")
    assert spec is not None
    assert spec.loader is not None
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    module.field_size_limit(2**31 - 1)
    return module


def csv_error() -> type[Exception]:
    error: type[Exception] = _csv().Error
    return error


class Dialect(NamedTuple):
    delimiter: str
    quotechar: str | None
    spaced: bool = False
    """A space follows each delimiter, and is no part of the next cell."""

    def reader(self, lines: Iterable[str], strict: bool = True) -> Any:
        csv = _csv()
        return csv.reader(
            lines,
            delimiter=self.delimiter,
            quotechar=self.quotechar,
            quoting=csv.QUOTE_MINIMAL if self.quotechar else csv.QUOTE_NONE,
            skipinitialspace=self.spaced,
            strict=strict,
        )
