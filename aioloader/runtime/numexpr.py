"""Importing numexpr, whatever the environment says about threads."""

import functools
import os
import threading
from types import ModuleType

from aioloader.runtime.cores import usable_cores

_VARIABLE = "NUMEXPR_NUM_THREADS"
_POOL_SIZE, _MOST_BY_DEFAULT = 64, 16  # numexpr's own

_importing = threading.Lock()


@functools.cache
def import_numexpr() -> ModuleType:
    """It starts its threads on import, and takes their number from the environment alone.

    It fails on OpenMP's list for nested levels, such as `4,2`, prints an error for a number that
    its pool can't hold, and knows nothing of cgroups. So it is shown a number that it can use.
    """
    with _importing:
        given = os.environ.get(_VARIABLE)
        os.environ[_VARIABLE] = str(_thread_count())
        try:
            import numexpr
        finally:
            os.environ.pop(_VARIABLE) if given is None else os.environ.update({_VARIABLE: given})
    module: ModuleType = numexpr
    return module


def _thread_count() -> int:
    wanted = _count_in(_VARIABLE) or _count_in("OMP_NUM_THREADS")
    most = _count_in("NUMEXPR_MAX_THREADS")
    return min(wanted or min(usable_cores(), most or _MOST_BY_DEFAULT), most or _POOL_SIZE)


def _count_in(variable: str) -> int:
    outermost = os.environ.get(variable, "").split(",")[0].strip()
    return int(outermost) if outermost.isdecimal() else 0
