"""Files of zero bytes."""

from aioloader.errors import FormatError
from aioloader.storage.files import File


def refuse_empty(file: File) -> None:
    """For formats in which such a file is valid, and so would lose its samples in silence."""
    if not file.size:
        raise FormatError(
            f"{file.name} is empty: it has no byte 0, as when a copy is cut short. If it is meant "
            "to have no samples, pass allow_empty=True"
        )
