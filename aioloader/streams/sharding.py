"""Sources that may split themselves among ranks, which can't be seen from outside."""

from typing import Any

_MAY_SPLIT = {("torch", "IterableDataset"), ("torch", "DataLoader")} | {
    (library, "IterableDataset") for library in ("datasets", "webdataset")
}


def _may_split_itself(source: Any) -> bool:
    kinds = {(kind.__module__.partition(".")[0], kind.__name__) for kind in type(source).__mro__}
    if ("aioloader", "DataLoader") in kinds:
        return bool(source._has_rank)
    return not kinds.isdisjoint(_MAY_SPLIT)


def require_declared(source: Any, sharded: bool | None, world_size: int) -> None:
    if world_size > 1 and sharded is None and _may_split_itself(source):
        raise ValueError(
            f"{type(source).__name__} may split itself among the {world_size} ranks, and a second "
            "split would lose samples. Pass al.Stream(source, sharded=True) if each rank gets only "
            "its own part, or sharded=False if each gets the same samples."
        )
