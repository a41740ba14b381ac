"""How much CPU this process may use."""

import math
import os
from pathlib import Path

_CGROUP = Path("/sys/fs/cgroup")


def usable_cores(local_ranks: int = 1) -> int:
    """The cores that affinity and a container's quota allow, shared among this machine's ranks."""
    machine = os.cpu_count() or 1
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else machine
    # Launchers may already have pinned each rank to its share, which must not be divided again.
    shared = min(machine, cgroup_quota(_CGROUP) or machine)
    pinned_to_share = allowed * local_ranks <= machine
    return max(
        1, min(allowed if pinned_to_share else allowed // local_ranks, shared // local_ranks)
    )


def cgroup_quota(root: Path) -> int | None:
    for files in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):
        try:
            quota, period = (int(n) for file in files for n in (root / file).read_text().split())
        except (OSError, ValueError):  # no such cgroup version, or "max"
            continue
        if quota > 0:
            return math.ceil(quota / period)
    return None
