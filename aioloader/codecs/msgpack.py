"""MessagePack bytes to values."""

from typing import Any

from aioloader import extras

_NOT_CONTAINERS = bytes(set(range(256)) - {*range(0x80, 0xA0), *range(0xDC, 0xE0)})


class TooDeep(ValueError):
    pass


def library() -> Any:
    return extras.require("msgpack", "msgpack", "MessagePack")


def decode_msgpack(data: bytes, deepest: int) -> Any:
    """Any failure is a `ValueError`."""
    msgpack = library()
    try:
        value = msgpack.unpackb(data, strict_map_key=False)
    except msgpack.StackError:
        raise TooDeep from None
    except (ValueError, TypeError, OverflowError) as error:  # a list as a key is a TypeError
        reason = str(error) or type(error).__name__
        raise ValueError(f"it is not valid MessagePack: {reason}") from None
    if len(data) > deepest and len(data.translate(None, _NOT_CONTAINERS)) > deepest:
        level = [value]
        for _ in range(deepest + 1):
            level = [item for item in level if type(item) in (list, dict)]
            if not level:
                return value
            level = [
                part for item in level for part in (item if type(item) is list else item.values())
            ]
        raise TooDeep
    return value
