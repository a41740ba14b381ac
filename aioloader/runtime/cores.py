"""How much CPU this process may use."""

import math
import os
from pathlib import Path, PurePosixPath

_CGROUP = Path("/sys/fs/cgroup")
_MEMBERSHIP = Path("/proc/self/cgroup")


def usable_cores(local_ranks: int = 1) -> int:
    """The cores that affinity and a container's quota allow, shared among this machine's ranks."""
    machine = os.cpu_count() or 1
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else machine
    # Launchers may already have pinned each rank to its share, which must not be divided again.
    shared = min(machine, cgroup_quota(_CGROUP, _MEMBERSHIP) or machine)
    pinned_to_share = allowed * local_ranks <= machine
    return max(
        1, min(allowed if pinned_to_share else allowed // local_ranks, shared // local_ranks)
    )


def cgroup_quota(root: Path, membership: Path) -> int | None:
    """The tightest quota, in cores, of this process's cgroup and of those above it."""
    try:
        lines = membership.read_text().splitlines()
    except OSError:  # not Linux
        return None
    quotas = []
    for _, controllers, path in (line.split(":", 2) for line in lines):
        if controllers and "cpu" not in controllers.split(","):
            continue
        group = PurePosixPath(path.lstrip("/"))
        # In a container the path may be the host's, and the container's own group is then the top.
        for level in (group, *group.parents):
            quotas.append(_quota_in(root / "cpu" / level if controllers else root / level))
    return min(filter(None, quotas), default=None)


def _quota_in(folder: Path) -> int | None:
    for files in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
        try:
            quota, period = (int(n) for file in files for n in (folder / file).read_text().split())
        except (OSError, ValueError):  # the other cgroup version, or "max"
            continue
        if quota > 0:
            return math.ceil(quota / period)
    return None
