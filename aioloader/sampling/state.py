"""The saved form of a loader's place."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from aioloader.sampling.cursor import Place
from aioloader.sampling.segments import Segment, Segments

VERSION = 2

_FIELDS: dict[str, tuple[type, ...]] = {
    "seed": (int,),
    "order": (str,),
    "dataset_size": (int, type(None)),
    "epoch": (int,),
    "position": (int,),
    "finished": (bool,),
    "checksum": (int, type(None)),
    "segments": (list,),
    "window": (int, type(None)),
    "version_1_epoch": (int, type(None)),
}
_RANKS_IN_VERSION_1 = re.compile(r"(shuffle=blocks .*), world_size=(\d+)(\).*)")


def _upgraded(saved: Mapping[str, Any]) -> Mapping[str, Any]:
    """A state of version 1 as one of version 2 that means the same samples."""
    epoch = saved.get("epoch")
    resumed = epoch + bool(saved.get("finished")) if type(epoch) is int else None
    upgraded = {**saved, "version": 2, "checksum": None, "version_1_epoch": resumed}
    if "kind" not in saved:
        upgraded |= {"segments": [], "window": None}
        if blocks := _RANKS_IN_VERSION_1.fullmatch(str(saved.get("order"))):
            upgraded |= {"order": blocks[1] + blocks[3], "segments": [[0, 0, int(blocks[2])]]}
    return upgraded


def _segments(saved: list[Any]) -> Segments:
    def is_segment(one: Any) -> bool:
        numbers = isinstance(one, list | tuple) and list(map(type, one)) == [int] * 3
        return numbers and min(one) >= 0 and one[2] > 0

    if not all(map(is_segment, saved)) or saved != sorted(saved, key=lambda one: (one[0], one[1])):
        raise ValueError(f'the state is damaged: "segments" is {saved!r}')
    return tuple(Segment(*one) for one in saved)


def checked(
    saved: Any, kind: str | None, fields: Mapping[str, tuple[type, ...]]
) -> Mapping[str, Any]:
    """A saved state in the current version. A dataset's has no "kind"."""
    if not isinstance(saved, Mapping):
        raise TypeError(f"a loader state is a dict, not {type(saved).__name__}")
    if "version" not in saved:
        raise ValueError('this is not a loader state: it has no "version"')
    if saved["version"] == 1:
        saved = _upgraded(saved)
    if saved["version"] != VERSION:
        raise ValueError(
            f"the state has version {saved['version']!r}, and this aioloader reads up to version "
            f"{VERSION}. Upgrade aioloader."
        )
    if saved.get("kind") != kind:
        theirs, ours = saved.get("kind", "dataset"), kind or "dataset"
        raise ValueError(f"the state was saved for a {theirs}, and this loader has a {ours}")
    for name, kinds in fields.items():
        if name not in saved:
            raise ValueError(f'the state is damaged: it has no "{name}"')
        value = saved[name]
        if type(value) not in kinds or (name in ("epoch", "step", "position") and value < 0):
            raise ValueError(f'the state is damaged: "{name}" is {value!r}')
    return dict(saved)


class State(NamedTuple):
    """The same on every rank. It loads under any world size and batch size."""

    seed: int
    order: str
    dataset_size: int | None
    """None if saved before a dataset that has to be opened first was opened."""
    place: Place
    version_1_epoch: int | None = None
    """The epoch in which the run went on from a state of version 1. Its built-in samplers then
    keep their default seed of 0, and in that epoch no foreign object is seeded or told more.
    Blocks and buckets also have their old order in it."""
    window: int | None = None
    """Of a shuffle by blocks. None in a state of version 1, whose `order` covers its own."""

    def to_dict(self) -> dict[str, Any]:
        return {
            "version": VERSION,
            "seed": self.seed,
            "order": self.order,
            "dataset_size": self.dataset_size,
            **self.place._asdict(),
            "segments": [list(segment) for segment in self.place.segments],
            "window": self.window,
            "version_1_epoch": self.version_1_epoch,
        }

    @classmethod
    def from_dict(cls, saved: Any) -> "State":
        saved = checked(saved, None, _FIELDS)
        place = Place(saved["epoch"], saved["position"], saved["finished"], saved["checksum"])
        return cls(
            saved["seed"],
            saved["order"],
            saved["dataset_size"],
            place._replace(segments=_segments(saved["segments"])),
            saved["version_1_epoch"],
            saved["window"],
        )

    def check_order(self, seed: int, order: str, window: int | None) -> None:
        if self.seed != seed:
            raise ValueError(
                f"the state was saved with seed={self.seed}, and this loader has seed={seed}"
            )
        if self.order != order:
            raise ValueError(f"the state was saved with {self.order}, and this loader has {order}")
        if self.window not in (None, window):
            raise ValueError(
                f"the state was saved with a window of {self.window} blocks, and this loader's has "
                f"{window}, since its blocks differ in size, as with other columns"
            )

    def check_size(self, dataset_size: int) -> None:
        if self.dataset_size not in (None, dataset_size):
            raise ValueError(
                f"the state was saved for a dataset of length {self.dataset_size}, and this "
                f"dataset has length {dataset_size}"
            )
