"""`batch`, which datasets and streams share. It is the one import that points up the layers."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from aioloader.loader import DataLoader


class Batchable:
    def batch(self, batch_size: int, **options: Any) -> "DataLoader":
        """Short for `DataLoader(self, batch_size, **options)`."""
        from aioloader.loader import DataLoader

        return DataLoader(self, batch_size, **options)
