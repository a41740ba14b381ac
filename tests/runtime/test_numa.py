import os
import re
from pathlib import Path

import numpy as np
import pytest

import aioloader as al
from aioloader.runtime import numa
from tests.support import write_files


def cpus(*numbers):
    return ",".join(map(str, numbers))


# Each node's cpulist, as users reported their machines on GitHub.
DGX_H100 = {0: "0-55,112-167", 1: "56-111,168-223"}  # vllm-project/vllm#13855
INTERLEAVED = {n: cpus(*range(n, 88, 2)) for n in (0, 1)}  # two Xeon E5-2696 v4, by lscpu
A64FX = {0: "0-11", 1: "12-23", 2: "24-35", 3: "36-47"}  # libxsmm/libxsmm#737
POWER8 = {0: cpus(0, 8, 16, 24, 32), 1: cpus(40, 48, 56, 64, 72)}  # autotest/tp-qemu#1794
# The same report has a POWER9 with these node numbers. The GPUs' memory makes the last four.
POWER9 = {0: "0-63", 8: "64-127", 252: "", 253: "", 254: "", 255: ""}
GPU = "0000:c3:00.0"


def sysfs(root, nodes, gpu_node=None):
    files = {f"devices/system/node/node{n}/cpulist": text for n, text in nodes.items()}
    files["devices/system/node/online"] = cpus(*nodes)
    if gpu_node is not None:
        files[f"bus/pci/devices/{GPU}/numa_node"] = gpu_node
    return write_files(root, {name: f"{text}\n".encode() for name, text in files.items()})


def topology(root, nodes, gpu_node=None, allowed=range(256)):
    return numa.Topology.read(sysfs(root, nodes, gpu_node), set(allowed))


@pytest.mark.parametrize(
    ("nodes", "expected", "cores_each"),
    [
        (DGX_H100, [0, 0, 0, 0, 1, 1, 1, 1], 28),
        (INTERLEAVED, [0, 1], 44),
        (A64FX, [0, 2], 12),
        (A64FX, [0, 0, 1, 1, 2, 2, 3, 3], 6),
        (POWER8, [0, 0, 1], 2),
        (POWER9, [0, 0, 8, 8], 32),
    ],
)
def test_local_ranks_are_spread_over_the_nodes_that_have_cpus(
    tmp_path, nodes, expected, cores_each
):
    machine, ranks = topology(tmp_path, nodes), len(expected)
    assert [machine.choose(None, rank, ranks) for rank in range(ranks)] == expected
    assert machine.node(expected[-1], ranks).cores_each == cores_each


def test_a_nodes_cpus_are_those_listed_and_allowed(tmp_path):
    assert topology(tmp_path, DGX_H100).node(1, 1).cpus == {*range(56, 112), *range(168, 224)}
    confined = topology(tmp_path, DGX_H100, gpu_node=0, allowed=range(60, 64))
    assert confined.choose(GPU, 0, 1) == 1
    assert confined.node(1, 1).cpus == {60, 61, 62, 63}
    with pytest.raises(ValueError, match=r"numa_node=0 has no CPU.*Nodes that do: 1"):
        confined.node(0, 1)


@pytest.mark.parametrize(("gpu_node", "expected"), [(1, 1), (-1, 0), (None, 0)])
def test_the_gpus_node_wins_where_the_system_knows_it(tmp_path, gpu_node, expected):
    assert topology(tmp_path, DGX_H100, gpu_node).choose(GPU, 0, 8) == expected


def test_a_system_without_nodes_takes_auto_and_refuses_a_number(tmp_path, monkeypatch):
    monkeypatch.setattr(numa, "SYSFS", tmp_path)
    assert al.DataLoader([1], numa_node="auto").peek().tolist() == [1]
    with pytest.raises(ValueError, match="Nodes that do: none"):
        al.DataLoader([1], numa_node=0)


@pytest.mark.parametrize("option", [-1, 9999, "first", 0.5, True])
def test_a_bad_node_is_refused_at_once(option):
    with pytest.raises((TypeError, ValueError), match="numa_node"):
        al.DataLoader([1], numa_node=option)


class Affinities:
    def __len__(self):
        return 4

    def __getitem__(self, index):
        return sorted(os.sched_getaffinity(0))


@pytest.mark.parametrize("executor", ["thread", "process"])
@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize("option", [1, "auto"])
def test_readers_and_workers_are_pinned_and_the_caller_is_not(
    tmp_path, monkeypatch, option, streamed, executor
):
    allowed = sorted(getattr(os, "sched_getaffinity", lambda _: [])(0))
    if len(allowed) < 2:
        pytest.skip("pinning shows only on Linux, with two CPUs")
    monkeypatch.setattr(numa, "SYSFS", sysfs(tmp_path, {0: cpus(*allowed[1:]), 1: allowed[0]}))
    monkeypatch.setenv("LOCAL_RANK", "1")
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "2")

    def both(reader):
        return reader + sorted(os.sched_getaffinity(0))

    data = al.as_dataset(Affinities())
    data = data.stream().map(both) if streamed else data.transform(both)
    loader = al.DataLoader(data, 4, numa_node=option, executor=executor)
    assert list(loader) == [[[allowed[0]] * 2] * 4]
    assert loader.stats().workers == 1
    assert sorted(os.sched_getaffinity(0)) == allowed


def test_the_kernel_places_batches_on_the_node():
    if not Path("/proc/self/numa_maps").exists():
        pytest.skip("the kernel doesn't report where memory lies")
    *_, node = numa.Topology.read(numa.SYSFS, os.sched_getaffinity(0)).cpus
    batch = al.DataLoader(np.ones((4, 2**18), np.float32), 4, numa_node=node).peek()
    mappings = [
        line.split(" ", 1) for line in Path("/proc/self/numa_maps").read_text().splitlines()
    ]
    *_, holder = (rest for start, rest in mappings if int(start, 16) <= batch.ctypes.data)
    assert re.findall(r" N(\d+)=", holder) == [str(node)]
    if "Seccomp:\t0" in Path("/proc/self/status").read_text():  # a filter may forbid mbind
        assert holder.startswith(f"prefer:{node} ")
