"""Files of zero bytes."""

from aioloader.errors import FormatError
from aioloader.storage.files import File


def refuse_empty(file: File) -> None:
    """For formats in which such a file is valid, and so would lose its samples in silence."""
    if not file.size:
        raise empty_error(file, "it has no byte 0, as when a copy is cut short")


def empty_error(file: File, reason: str) -> FormatError:
    return FormatError(
        f"{file.name} is empty: {reason}. If it is meant to have no samples, pass allow_empty=True"
    )
