"""The file that stands in for the first shard while `save` writes or replaces the others.

Whatever reads the whole set comes upon it, by a folder, a pattern or a list, and at no extra cost.
"""

from aioloader.errors import FormatError
from aioloader.storage.files import File

PLACEHOLDER = b"aioloader unfinished save, version 1: the other shards are not all here.\n"


def refuse_placeholder(file: File) -> None:
    if file.size == len(PLACEHOLDER) and file.read(0, file.size) == PLACEHOLDER:
        raise FormatError(
            f"{file.name} stands for a save that is still running or was stopped, so shards are "
            "missing. Wait for it, or save again with overwrite=True. To read the shards that "
            "are there, delete this file"
        )
