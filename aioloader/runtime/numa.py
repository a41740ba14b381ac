"""Keeping the workers and their memory on one NUMA node, from what Linux says in sysfs."""

import contextlib
import ctypes
import mmap
import os
import platform
from collections.abc import Callable, Set
from pathlib import Path
from typing import NamedTuple

from aioloader import arguments

SYSFS = Path("/sys")

# libc has no wrapper for mbind, and libnuma is seldom installed.
_MBIND = {"x86_64": 237, "aarch64": 235}
_PREFERRED = 1  # unlike binding, it overflows to other nodes


class NumaNode(NamedTuple):
    number: int
    cpus: frozenset[int]
    """Those that this process may use."""
    cores_each: int
    """A rank's share, if this machine's ranks are spread evenly over its nodes."""

    def pin(self) -> None:
        """The calling thread alone, and the threads and processes that it goes on to start."""
        with contextlib.suppress(OSError):  # the cpuset has shrunk since
            os.sched_setaffinity(0, self.cpus)

    def allocate(self, size: int) -> memoryview:
        """Fresh pages, since malloc's may lie elsewhere already. Where mbind is forbidden, as in
        many containers, they still come from the node of the pinned thread that fills them."""
        pages = mmap.mmap(-1, size, mmap.MAP_PRIVATE)
        if (call := _MBIND.get(platform.machine())) is not None:
            words = self.number // 64 + 1
            mask = (ctypes.c_uint64 * words)()
            mask[-1] = 1 << self.number % 64
            address = ctypes.addressof(ctypes.c_char.from_buffer(pages))
            given = (call, address, size, _PREFERRED, ctypes.addressof(mask), 64 * words + 1, 0)
            ctypes.CDLL(None).syscall(*map(ctypes.c_ulong, given))
        return memoryview(pages)


class Topology(NamedTuple):
    sysfs: Path
    cpus: dict[int, frozenset[int]]
    """By node, in order. One with no CPU for this process, such as a GPU's memory, is left out."""

    @classmethod
    def read(cls, sysfs: Path, allowed: Set[int]) -> "Topology":
        cpus = {
            int(node.name.removeprefix("node")): _parse_cpus((node / "cpulist").read_text())
            for node in sysfs.glob("devices/system/node/node[0-9]*")
        }
        return cls(sysfs, {n: cpus[n] & allowed for n in sorted(cpus) if cpus[n] & allowed})

    def choose(self, gpu_address: str | None, local_rank: int, local_ranks: int) -> int | None:
        if gpu_address is not None:
            with contextlib.suppress(OSError):
                near = int((self.sysfs / "bus/pci/devices" / gpu_address / "numa_node").read_text())
                if near in self.cpus:  # a virtual machine says -1
                    return near
        numbers = list(self.cpus)
        if not numbers:
            return None
        # In runs, as GPUs are numbered: of eight ranks on two nodes, the first four share one.
        return numbers[local_rank * len(numbers) // local_ranks % len(numbers)]

    def node(self, number: int, local_ranks: int) -> NumaNode:
        if number not in self.cpus:
            usable = ", ".join(map(str, self.cpus)) or "none"
            raise ValueError(
                f"numa_node={number} has no CPU that this process may use. Nodes that do: {usable}"
            )
        sharing = -(-local_ranks // len(self.cpus))
        return NumaNode(number, self.cpus[number], max(1, len(self.cpus[number]) // sharing))


def choose_node(
    option: object, gpu_address: Callable[[], str | None], local_rank: int, local_ranks: int
) -> NumaNode | None:
    """For the loader's `numa_node`. With "auto", None on a system that has no nodes."""
    if option is None:
        return None
    allowed = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else set()
    topology = Topology.read(SYSFS, allowed)
    if not isinstance(option, str):
        return topology.node(arguments.integer("numa_node", option, minimum=0), local_ranks)
    arguments.choice("numa_node, if not a number,", option, ["auto"])
    number = topology.choose(gpu_address(), local_rank, local_ranks)
    return None if number is None else topology.node(number, local_ranks)


def _parse_cpus(text: str) -> frozenset[int]:
    """Such as "0-55,112-167"."""
    runs = [run.split("-") for run in text.strip().split(",") if run]
    return frozenset(cpu for run in runs for cpu in range(int(run[0]), int(run[-1]) + 1))
