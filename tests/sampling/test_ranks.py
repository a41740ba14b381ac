import json
import os
import socket
import subprocess
import sys
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

import aioloader as al
from aioloader.sampling.plan import Dealer, Planner
from aioloader.sampling.ranks import count_local_ranks, detect_ranks, find_local_rank
from tests.support import epoch, flat, run_script


@given(
    length=st.integers(0, 90) | st.integers(32_700, 32_900),
    batch_size=st.integers(1, 9) | st.just(4096),
    ranks=st.integers(1, 7),
    even=st.booleans(),
    drop_last=st.booleans(),
    sampler=st.sampled_from([None, range]),
    start=st.integers(1, 40) | st.just(0),
)
@pytest.mark.filterwarnings("ignore:drop_last")
def test_dealing_matches_its_definition(length, batch_size, ranks, even, drop_last, sampler, start):
    batch_size = batch_size if length < 100 else 500 + batch_size
    rest, span = list(range(start, length)), batch_size * ranks
    if drop_last:
        rest = rest[: len(rest) // span * span]
    elif even:
        rest += [n % length for n in range(-len(rest) % ranks)]
    for rank in range(ranks):
        dealer = Dealer(batch_size, rank, ranks, even, drop_last)
        planner = Planner(dealer, 0, False, sampler and sampler(length), batched=False)
        steps = list(planner.plan(length, 0, start).steps)
        expected = [rest[n : n + span][rank::ranks] for n in range(0, len(rest), span)]
        assert [step.indices.tolist() for step in steps] == [batch for batch in expected if batch]
        assert [step.last for step in steps] == [n == len(expected) - 1 for n in range(len(steps))]
        assert start or planner.count_steps(length) == len(steps)


def each_rank(dataset, ranks, **options):
    loaders = [al.DataLoader(dataset, rank=n, world_size=ranks, **options) for n in range(ranks)]
    return [epoch(loader) for loader in loaders]


@pytest.mark.parametrize("batch_size", [1, 2, 8])
def test_uneven_ranks_get_each_sample_once(batch_size):
    ranks = each_rank(range(10), 4, batch_size=batch_size, even=False, shuffle=True)
    assert [len(flat(batches)) for batches in ranks] == [3, 3, 2, 2]
    assert sorted(flat(flat(ranks))) == list(range(10))


def test_no_rank_is_left_empty_by_a_tiny_dataset():
    assert each_rank([7], 4, batch_size=2) == [[[7]]] * 4


def test_a_batch_samplers_batches_are_dealt_whole():
    batches = [[0, 1, 2], [3], [4, 5]]
    assert each_rank(range(6), 2, batch_sampler=batches) == [[[0, 1, 2], [4, 5]], [[3], [0, 1, 2]]]
    assert each_rank(range(6), 2, batch_sampler=batches, even=False)[1] == [[3]]


def test_processes_agree_whatever_their_hash_and_global_seeds():
    source = """
        import json, os, random
        random.seed(os.getpid()), np.random.seed(os.getpid())
        train, held_out = al.as_dataset(range(50)).split([0.8, 0.2])
        loader = al.DataLoader(train, 20, shuffle=True, rank="auto")
        epochs = [next(iter(loader)).tolist() for _ in range(2)]
        print(json.dumps([*epochs, list(held_out)]))
    """
    first, second = (
        json.loads(run_script(source, RANK=rank, WORLD_SIZE="2", PYTHONHASHSEED=rank))
        for rank in "01"
    )
    assert first[2] == second[2]
    assert first[0] != first[1]
    for number in (0, 1):
        assert sorted(first[number] + second[number] + first[2]) == list(range(50))


def test_auto_finds_real_ranks_of_a_process_group(torch, tmp_path):
    source = f"""
import sys, torch.distributed as dist, aioloader as al
dist.init_process_group("gloo", "file://{tmp_path}/meet", rank=int(sys.argv[1]), world_size=2)
print(*al.DataLoader(range(5), 3, rank="auto"))
dist.barrier()
dist.destroy_process_group()
"""
    options = {"stdout": subprocess.PIPE, "text": True, "env": {"GLOO_SOCKET_IFNAME": "lo"}}
    ranks = [subprocess.Popen([sys.executable, "-c", source, rank], **options) for rank in "01"]
    assert [rank.communicate(timeout=90)[0] for rank in ranks] == ["[0 2 4]\n", "[1 3 0]\n"]


def test_a_multi_rank_job_without_a_rank_warns(monkeypatch):
    monkeypatch.setenv("RANK", "1")
    monkeypatch.setenv("WORLD_SIZE", "4")
    with pytest.warns(UserWarning, match='one of 4 ranks.*rank="auto"'):
        al.DataLoader(range(4))
    assert len(al.DataLoader(range(4), rank=0, world_size=1)) == 4


def test_a_break_on_several_ranks_warns_once():
    loader = al.DataLoader(range(40), rank=0, world_size=2)
    with pytest.warns(UserWarning, match="break alike") as warned:
        assert [next(iter(loader)).tolist() for _ in range(4)] == [[0]] * 4
    assert len(warned) == 1


def test_torchs_distributed_sampler_works_alone_and_is_refused_beside_rank(torch):
    sampler = torch.utils.data.DistributedSampler(range(10), 2, 1)
    loader = al.DataLoader(range(10), 5, sampler=sampler)
    loader.set_epoch(3)
    assert epoch(loader) == [list(sampler)]
    assert sampler.epoch == 3
    with pytest.raises(ValueError, match="DistributedSampler"):
        al.DataLoader(range(10), sampler=sampler, rank=1, world_size=2)


@pytest.mark.parametrize("streamed", [False, True])
def test_auto_follows_ranks_that_start_after_the_loader_is_made(streamed, monkeypatch):
    data = al.Stream(range(8)) if streamed else range(8)
    loader = al.DataLoader(data, 2, rank="auto", even=False)
    assert next(iter(loader)).tolist() == [0, 1]
    monkeypatch.setenv("RANK", "1")
    monkeypatch.setenv("WORLD_SIZE", "2")
    loader.set_epoch(0)
    assert [batch.tolist() for batch in loader] == [[1, 3], [5, 7]]


def outputs_of(source, environments):
    ranks = [
        subprocess.Popen(
            [sys.executable, "-c", source, str(rank)],
            stdout=subprocess.PIPE,
            text=True,
            env=os.environ | environment,
        )
        for rank, environment in enumerate(environments)
    ]
    try:
        return [rank.communicate(timeout=120)[0].splitlines()[-1] for rank in ranks]
    finally:
        for rank in ranks:
            rank.kill()


def test_a_process_group_outranks_the_srun_task_that_spawned_it(torch, tmp_path):
    source = f"""
import sys, torch.distributed as dist, aioloader as al
from aioloader.sampling.ranks import count_local_ranks, find_local_rank
loader = al.DataLoader(range(4), 4, rank="auto")
len(loader)
dist.init_process_group("gloo", "file://{tmp_path}/meet", rank=int(sys.argv[1]), world_size=2)
print(*loader, find_local_rank(), count_local_ranks())
dist.barrier()
dist.destroy_process_group()
"""
    task = srun(0, 1, 0, "1", 0) | {"GLOO_SOCKET_IFNAME": "lo"}
    assert outputs_of(source, [task, task]) == ["[0 2] 0 2", "[1 3] 1 2"]


def test_auto_finds_real_ranks_of_jax():
    pytest.importorskip("jax")
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    source = f"""
import sys, jax, aioloader as al
jax.config.update("jax_cpu_collectives_implementation", None)
jax.distributed.initialize(
    "{address}", 2, int(sys.argv[1]),
    cluster_detection_method="deactivate", coordinator_bind_address="{address}",
)
print(*al.DataLoader(range(4), 4, rank="auto"))
"""
    local = {"JAX_PLATFORMS": "cpu", "no_proxy": "127.0.0.1", "NO_PROXY": "127.0.0.1"}
    assert outputs_of(source, [local, local]) == ["[0 2]", "[1 3]"]


def srun(task, tasks, local, per_node, node):
    names = "PROCID", "STEP_NUM_TASKS", "LOCALID", "STEP_TASKS_PER_NODE", "NODEID"
    values = task, tasks, local, per_node, node
    return {f"SLURM_{name}": str(value) for name, value in zip(names, values, strict=True)}


MPICH = {"PMI_RANK": "5", "PMI_SIZE": "8", "MPI_LOCALRANKID": "1", "MPI_LOCALNRANKS": "4"}
TORCHRUN = {"RANK": "5", "WORLD_SIZE": "8", "LOCAL_RANK": "1", "LOCAL_WORLD_SIZE": "4"}
LIGHTNING = {"LOCAL_RANK": "3", "WORLD_SIZE": "8", "NODE_RANK": "0"}


@pytest.mark.parametrize(
    ("environment", "group", "gpus", "expected"),
    [
        ({}, None, 0, (0, 1, 0, 1)),
        (MPICH, None, 0, (5, 8, 1, 4)),
        (MPICH | srun(1, 2, 0, "1(x2)", 1), None, 0, (5, 8, 1, 4)),
        (TORCHRUN | srun(1, 2, 0, "1(x2)", 1), None, 0, (5, 8, 1, 4)),
        (srun(5, 7, 1, "2(x3),1", 2), None, 0, (5, 7, 1, 2)),
        (srun(6, 7, 0, "2(x3),1", 3), None, 0, (6, 7, 0, 1)),
        (srun(1, 2, 0, "1(x2)", 1), (7, 8), 0, (7, 8, 3, 4)),
        (srun(5, 8, 1, "4(x2)", 1) | {"LOCAL_RANK": "1"}, None, 1, (5, 8, 1, 4)),
        (LIGHTNING, (3, 8), 0, (3, 8, 3, 8)),
        (LIGHTNING, (3, 8), 4, (3, 8, 3, 4)),
        ({"RANK": "9", "WORLD_SIZE": "64", "LOCAL_RANK": "0"}, None, 0, (9, 64, 0, 1)),
    ],
)
def test_each_launchers_ranks_and_local_ranks(environment, group, gpus, expected, monkeypatch):
    torch = SimpleNamespace(cuda=SimpleNamespace(device_count=lambda: gpus))
    monkeypatch.setitem(sys.modules, "torch", torch)
    monkeypatch.setattr("aioloader.sampling.ranks.process_group_ranks", lambda: group)
    local = find_local_rank(environment), count_local_ranks(environment)
    assert (*detect_ranks(environment), *local) == expected


def test_auto_follows_a_group_that_replaces_the_launchers_ranks(monkeypatch):
    for name, value in srun(1, 2, 0, "1(x2)", 1).items():
        monkeypatch.setenv(name, value)
    loader = al.DataLoader(range(8), 8, rank="auto")
    assert epoch(loader) == [[1, 3, 5, 7]]
    for group in [(3, 4), None]:  # it stays so once the group is destroyed
        monkeypatch.setattr("aioloader.sampling.ranks.process_group_ranks", lambda g=group: g)
        assert epoch(loader) == [[3, 7]]
