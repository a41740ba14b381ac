"""Which rank this process is."""

import os
import sys
import warnings
from collections.abc import Mapping
from typing import Any

from aioloader import arguments

_RANK_VARIABLES = (
    ("RANK", "WORLD_SIZE"),
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    # Unlike SLURM_NTASKS, this is set only under srun, where the tasks really exist.
    ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS"),
)
_LOCAL_RANK_VARIABLES = ("LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_RANK", "SLURM_LOCALID")
_LOCAL_SIZE_VARIABLES = ("LOCAL_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE")


def detect_ranks(environment: Mapping[str, str] = os.environ) -> tuple[int, int]:
    """This process's rank and the world size: (0, 1) outside a distributed job."""
    distributed = sys.modules.get("torch.distributed")
    if distributed is not None and distributed.is_available() and distributed.is_initialized():
        return distributed.get_rank(), distributed.get_world_size()
    if (context := _ray_train_context()) is not None:
        return context.get_world_rank(), context.get_world_size()
    for rank, size in _RANK_VARIABLES:
        if environment.get(rank, "").isdecimal() and environment.get(size, "").isdecimal():
            return int(environment[rank]), int(environment[size])
    return 0, 1


def _ray_train_context() -> Any:
    """None outside a worker. Only Ray Train's torch backend sets the usual variables."""
    get_context = getattr(sys.modules.get("ray.train"), "get_context", None)
    try:
        return get_context and get_context()
    except RuntimeError:
        return None


def count_local_ranks(environment: Mapping[str, str] = os.environ) -> int:
    if (context := _ray_train_context()) is not None:
        return int(context.get_local_world_size())
    sizes = (environment.get(name, "") for name in _LOCAL_SIZE_VARIABLES)
    return max(1, next((int(size) for size in sizes if size.isdecimal()), 1))


def find_local_rank(environment: Mapping[str, str] = os.environ) -> int:
    """Among the ranks on this machine."""
    if (context := _ray_train_context()) is not None:
        return int(context.get_local_rank())
    ranks = (environment.get(name, "") for name in _LOCAL_RANK_VARIABLES)
    # `torch.multiprocessing.spawn` sets none of them, and is mostly used on one machine.
    return next((int(rank) for rank in ranks if rank.isdecimal()), detect_ranks(environment)[0])


def resolve_ranks(rank: int | str | None, world_size: int | None, sampler: Any) -> tuple[int, int]:
    """Check the loader's `rank` and `world_size`, and fill in what they leave open."""
    if world_size is not None:
        world_size = arguments.integer("world_size", world_size, minimum=1)
    if rank is None:
        if world_size not in (None, 1):
            raise ValueError(f'world_size={world_size} needs a rank: pass a number or "auto"')
        _, detected = detect_ranks()
        if detected > 1 and world_size is None and not _splits_itself(sampler):
            warnings.warn(
                f"This process is one of {detected} ranks, but the loader was given no rank, so "
                'every rank gets the same batches. Pass rank="auto" to split the data, or '
                "rank=0, world_size=1 if that is intended.",
                stacklevel=3,
            )
        return 0, 1

    if _splits_itself(sampler):
        raise ValueError(
            "torch's DistributedSampler already splits the data, and `rank` would split it again. "
            "Drop the sampler and pass shuffle=True."
        )
    if isinstance(rank, str):
        arguments.choice("rank, if not a number,", rank, ["auto"])
        rank, detected = detect_ranks()
        if world_size not in (None, detected):
            raise ValueError(f'world_size is {world_size}, but rank="auto" found {detected} ranks')
        world_size = detected
    elif world_size is None:
        raise ValueError(f'rank={rank} needs a world_size. Pass both, or rank="auto"')
    rank = arguments.integer("rank", rank, minimum=0)
    if rank >= world_size:
        raise ValueError(f"rank must be below world_size, which is {world_size}, not {rank}")
    return rank, world_size


def _splits_itself(sampler: Any) -> bool:
    module = sys.modules.get("torch.utils.data.distributed")
    if module is None or sampler is None:
        return False
    inner = getattr(sampler, "sampler", None)
    return isinstance(sampler, module.DistributedSampler) or _splits_itself(inner)
