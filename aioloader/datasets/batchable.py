"""`batch`, which datasets and streams share. It is the one import that points up the layers."""

from typing import TYPE_CHECKING, Unpack

from aioloader.hints import LoaderOptions

if TYPE_CHECKING:
    from aioloader.loader import DataLoader


class Batchable:
    def batch(self, batch_size: int, **options: Unpack[LoaderOptions]) -> "DataLoader":
        """Short for `DataLoader(self, batch_size, **options)`, whose help explains the options."""
        from aioloader.loader import DataLoader

        return DataLoader(self, batch_size, **options)
