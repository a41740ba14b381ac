"""Optional dependencies."""

import importlib.util
from typing import Any


def require(module: str, extra: str, purpose: str) -> Any:
    """The module, or an `ImportError` that names the extra which brings it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise _missing(module, extra, purpose) from error


def check(module: str, extra: str, purpose: str) -> None:
    """As `require`, without the time that importing takes."""
    try:
        if importlib.util.find_spec(module) is not None:
            return
    except (ImportError, ValueError):
        pass
    require(module, extra, purpose)


def _missing(module: str, extra: str, purpose: str) -> ImportError:
    return ImportError(f'{purpose} needs {module}: pip install "aioloader[{extra}]"')
