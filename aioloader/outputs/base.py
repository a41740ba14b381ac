"""What the pipeline needs of a framework."""

import copy
import dataclasses
from collections.abc import Callable, Mapping, MutableMapping
from typing import Any

from aioloader.runtime.buffers import Allocate
from aioloader.sample import rebuild_sequence

_PLAIN = frozenset({str, bytes, int, float, bool, type(None)})


class Output:
    """NumPy, which is what collation gives anyway."""

    scales_bytes = False
    """It takes `ScaledBytes` in place of the floats that they stand for."""

    def allocator(self, pooled: Allocate) -> Allocate:
        return pooled

    def gpu_address(self) -> str | None:
        """On the PCI bus."""
        return None

    def convert(self, batch: Any) -> Any:
        """On a worker."""
        return batch

    def send(self, converted: Any) -> None:
        """On the consumer's thread, for the batch after the one that it is about to get."""

    def receive(self, converted: Any) -> Any:
        """On the consumer's thread, whether or not it was sent."""
        return converted


def map_leaves(batch: Any, change: Callable[[Any], Any], whole: tuple[type, ...] = ()) -> Any:
    """Containers keep their types, since a `collate_fn` may give one with methods of its own.
    Values of the types in `whole` are not looked into."""

    def visit(value: Any) -> Any:
        if isinstance(value, whole):
            return change(value)
        if isinstance(value, Mapping):
            changed = copy.copy(value) if isinstance(value, MutableMapping) else {}
            for key, part in value.items():
                changed[key] = visit(part)
            return changed
        if isinstance(value, list | tuple):
            plain = _PLAIN.issuperset(map(type, value))
            if plain or isinstance(value, tuple):
                return value if plain else rebuild_sequence(value, map(visit, value))
            listed = copy.copy(value)
            listed[:] = map(visit, value)
            return listed
        if dataclasses.is_dataclass(value) and not isinstance(value, type):
            twin = copy.copy(value)  # `replace` would run its __post_init__ again
            for field in dataclasses.fields(value):
                if hasattr(value, field.name):
                    object.__setattr__(twin, field.name, visit(getattr(value, field.name)))
            return twin
        return change(value)

    return visit(batch)
