"""An asyncio-native data loader for machine learning.

`__init__.pyi` lists the whole public interface, and each name is imported when it is first used.
The modules that define them are internal.
"""

import sys as _sys

import lazy_loader as _lazy_loader

# Importing a subpackage for the first time binds its name here, where it would hide the function.
from aioloader import ingest

del ingest

__getattr__, __dir__, __all__ = _lazy_loader.attach_stub(__name__, __file__)
__version__ = "0.1.0"

# For that clash lazy_loader gives this module a class of its own, which cloudpickle refuses.
_sys.modules[__name__].__class__ = type(_sys)
