"""An asyncio-native data loader for machine learning.

`__init__.pyi` lists the whole public interface, and each name is imported when it is first used.
The modules that define them are internal.
"""

import lazy_loader

# Importing a subpackage for the first time binds its name here, where it would hide the function.
from aioloader import ingest

del ingest

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
__version__ = "0.1.0"
