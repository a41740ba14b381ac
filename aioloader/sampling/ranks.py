"""Which rank this process is."""

import os
import re
import sys
import warnings
from collections.abc import Mapping
from typing import Any, NamedTuple

from aioloader import arguments


class _Launcher(NamedTuple):
    """The names of its environment variables."""

    rank: str
    size: str
    local_rank: str
    local_size: str


_TORCHRUN = _Launcher("RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE")
# Unlike SLURM_NTASKS, these are set only under srun, where the tasks really exist.
_SRUN = _Launcher(
    "SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_LOCALID", "SLURM_STEP_TASKS_PER_NODE"
)
# The innermost comes first: srun may start an MPI launcher, and either may start torchrun.
_LAUNCHERS = (
    _TORCHRUN,
    _Launcher(*(f"OMPI_COMM_WORLD_{n}" for n in ("RANK", "SIZE", "LOCAL_RANK", "LOCAL_SIZE"))),
    _Launcher("PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID", "MPI_LOCALNRANKS"),  # MPICH, Intel MPI
    _SRUN,
)


def _number(environment: Mapping[str, str], name: str) -> int | None:
    text = environment.get(name, "")
    if name == _SRUN.local_size:  # "2(x3),1" is three nodes with two tasks each, and one with one
        runs = re.findall(r"(\d+)(?:\(x(\d+)\))?", text)
        counts = [int(count) for count, repeats in runs for _ in range(int(repeats or 1))]
        node = _number(environment, "SLURM_NODEID") or 0
        return counts[node] if node < len(counts) else None
    return int(text) if text.isdecimal() else None


def process_group_ranks() -> tuple[int, int] | None:
    """The rank and the world size in a live group of torch, JAX or Ray Train."""
    distributed = sys.modules.get("torch.distributed")
    if distributed is not None and distributed.is_available() and distributed.is_initialized():
        return distributed.get_rank(), distributed.get_world_size()
    jax_started = getattr(sys.modules.get("jax.distributed"), "is_initialized", None)
    if jax_started is not None and jax_started():
        return sys.modules["jax"].process_index(), sys.modules["jax"].process_count()
    if (context := _ray_train_context()) is not None:
        return context.get_world_rank(), context.get_world_size()
    return None


def detect_ranks(environment: Mapping[str, str] = os.environ) -> tuple[int, int]:
    """This process's rank and the world size: (0, 1) outside a distributed job."""
    if (live := process_group_ranks()) is not None:
        return live
    for launcher in _LAUNCHERS:
        rank, size = _number(environment, launcher.rank), _number(environment, launcher.size)
        if rank is not None and size is not None:
            return rank, size
    return 0, 1


def _ray_train_context() -> Any:
    """None outside a worker. Only Ray Train's torch backend sets the usual variables."""
    get_context = getattr(sys.modules.get("ray.train"), "get_context", None)
    try:
        return get_context and get_context()
    except RuntimeError:
        return None


def count_local_ranks(environment: Mapping[str, str] = os.environ) -> int:
    """How many ranks share this machine."""
    return max(1, _local_ranks(environment)[1])


def find_local_rank(environment: Mapping[str, str] = os.environ) -> int:
    """This process's place among the ranks on this machine."""
    return _local_ranks(environment)[0]


def _local_ranks(environment: Mapping[str, str]) -> tuple[int, int]:
    if (context := _ray_train_context()) is not None:
        return int(context.get_local_rank()), int(context.get_local_world_size())
    rank, size = detect_ranks(environment)
    # `torch.multiprocessing.spawn` sets no variable, and is mostly used on one machine.
    local_rank, local_size = rank, 1
    for launcher in _LAUNCHERS:
        _, tasks, task, local_tasks = (_number(environment, name) for name in launcher)
        if task is not None or local_tasks is not None:
            if launcher is _TORCHRUN and local_tasks is None and task is not None:
                return task, max(task + 1, _ranks_beside(environment, max(size, tasks or 1)))
            each = max(1, size // (tasks or size))  # a task may have spawned several ranks
            local_rank = rank if task is None else task * each + rank % each
            local_size = (local_tasks or 1) * each
            break
    return local_rank, local_size


def _ranks_beside(environment: Mapping[str, str], size: int) -> int:
    """Where LOCAL_RANK comes without a count, as from Lightning, which runs a rank on each GPU."""
    for launcher in _LAUNCHERS:
        if _number(environment, launcher.size) == size and (
            count := _number(environment, launcher.local_size)
        ):
            return count
    torch = sys.modules.get("torch")
    gpus = torch.cuda.device_count() if torch else 0
    # With RANK, each rank may well be a machine. Lightning starts its own and doesn't set it.
    return min(size, gpus or (1 if _TORCHRUN.rank in environment else size))


def resolve_ranks(rank: int | str | None, world_size: int | None, sampler: Any) -> tuple[int, int]:
    """Check the loader's `rank` and `world_size`, and fill in what they leave open."""
    if world_size is not None:
        world_size = arguments.integer("world_size", world_size, minimum=1)
    if rank is None:
        if world_size not in (None, 1):
            raise ValueError(f'world_size={world_size} needs a rank: pass a number or "auto"')
        _, detected = detect_ranks()
        if detected > 1 and world_size is None and not splits_itself(sampler):
            warnings.warn(
                f"This process is one of {detected} ranks, but the loader was given no rank, so "
                'every rank gets the same batches. Pass rank="auto" to split the data, or '
                "rank=0, world_size=1 if that is intended.",
                stacklevel=3,
            )
        return 0, 1

    if splits_itself(sampler):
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


def splits_itself(sampler: Any) -> bool:
    """True for torch's `DistributedSampler`, also inside a batch sampler."""
    module = sys.modules.get("torch.utils.data.distributed")
    if module is None or sampler is None:
        return False
    inner = getattr(sampler, "sampler", None)
    return isinstance(sampler, module.DistributedSampler) or splits_itself(inner)
