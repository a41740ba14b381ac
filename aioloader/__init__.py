"""An asyncio-native data loader for machine learning.

`__init__.pyi` lists the whole public interface, and each name is imported when it is first used.
The modules that define them are internal.
"""

import lazy_loader as _lazy_loader

__getattr__, __dir__, __all__ = _lazy_loader.attach_stub(__name__, __file__)
__version__ = "0.1.0"
