"""A shuffle by blocks that goes on under another world size."""

import itertools

import pytest

import aioloader as al
from aioloader.datasets.blocks import dataset as blocks
from tests.files import column, parquet_bytes, tar_bytes
from tests.support import check_resume_at_every_step, epoch, flat, in_turns

WINDOW = 4


def with_small_window(dataset, monkeypatch):
    monkeypatch.setattr(blocks, "_WINDOW_BYTES", WINDOW * dataset._blocks().block_bytes)
    return dataset


@pytest.fixture
def rows(put, monkeypatch):
    path = put("a.parquet", parquet_bytes({"n": range(203)}, row_group_size=5))
    return with_small_window(al.load(path), monkeypatch)


def by_blocks(dataset, batch_size=3, **options):
    return lambda **ranks: dataset.batch(batch_size, shuffle="blocks", **options, **ranks)


def numbers(parts):
    return column(flat(flat(parts)))


@pytest.mark.parametrize(("old", "new"), [(2, 3), (4, 2), (1, 4)])
def test_remote_shards_cut_at_any_step_read_again_a_window_for_each_old_rank(
    old, new, serve, monkeypatch
):
    members = [(f"{n:03}.cls", b"%d" % n) for n in range(192)]
    server = serve({f"{n:02}.tar": tar_bytes(members[6 * n : 6 * n + 6]) for n in range(32)})
    dataset = al.load(server.urls, storage_options={"hedge": False}, block_memory=1)
    make = by_blocks(with_small_window(dataset, monkeypatch), 24 // old, even=False)
    server.sent = 0
    list(make())
    block_bytes = server.sent / 32
    states, steps = [], []
    for rank in range(old):
        loader = make(rank=rank, world_size=old)
        pairs = [(column([batch], "cls"), loader.state_dict()) for batch in loader]
        steps.append([batch for batch, _ in pairs])
        states.append([state for _, state in pairs])
    assert all(others == states[0] for others in states)
    for cut, state in enumerate(states[0][:-1], 1):
        before, after, server.sent = flat(flat(rank[:cut] for rank in steps)), [], 0
        for rank in range(new):  # one by one, or they would share the blocks in memory
            with_state = make(rank=rank, world_size=new)
            with_state.load_state_dict(state)
            after += column(with_state, "cls")
        assert sorted(before + after) == list(range(192))
        begun = {n // 6 for n in before}
        unfinished = begun & {n // 6 for n in after}
        assert len(unfinished) <= old * WINDOW
        shared_by_two_ranks = new - 1
        assert server.sent <= (32 - len(begun - unfinished) + shared_by_two_ranks) * block_bytes


@pytest.mark.parametrize(
    "view", [lambda data: data, lambda data: al.concat([data.split([0.7, 0.3])[0], data[:0]])]
)
def test_the_world_size_changes_again_and_again_within_an_epoch(view, rows):
    turns = [(2, 5), (3, 1), (3, 2), (1, 4), (5, 0), (4, 3), (2, None)]
    parts = in_turns(by_blocks(view(rows), even=False), turns)
    assert sorted(numbers(parts)) == sorted(column(view(rows).batch(50)))


def test_even_ranks_take_equally_many_steps_after_a_change(rows):
    parts = in_turns(by_blocks(rows), [(2, 5), (4, None)])
    assert len({len(column(rank)) for rank in parts[1]}) == 1
    assert (set(numbers(parts)), len(numbers(parts))) == (set(range(203)), 206)


def resumed(make, steps, **ranks):
    first, second = make(rank=0, world_size=2), make(**ranks)
    list(itertools.islice(first, steps))
    second.load_state_dict(first.state_dict())
    return second


def test_after_a_change_it_resumes_exactly_and_the_next_epoch_forgets_it(rows):
    make, ranks = by_blocks(rows, 12), {"rank": 1, "world_size": 3}
    batches = check_resume_at_every_step(lambda: resumed(make, 3, **ranks))
    loader, fresh = resumed(make, 3, **ranks), make(**ranks)
    fresh.set_epoch(1)
    assert column([loader.peek()]) == batches[0]["n"]
    assert [*epoch(loader), *epoch(fresh)] == batches == [*batches[:4], *epoch(loader)]
    assert [size for *_, size in loader.state_dict()["segments"]] == [3]


async def test_fetch_batch_gives_the_batches_that_follow_a_change(rows):
    loader = resumed(by_blocks(rows, 12), 3, rank=1, world_size=3)
    looks = [await loader.fetch_batch(step) for step in range(loader.step, len(loader))]
    assert column(looks) == column([batch async for batch in loader])


def test_short_epochs_give_each_sample_once_a_round_through_changes(rows):
    def make(rank, world_size):
        options = {"rank": rank, "world_size": world_size, "even": False}
        return by_blocks(rows[:180], 12 // world_size, steps_per_epoch=3, **options)()

    turns = [(2, 3), (2, 1), (3, 2), (4, 1), (1, 2), (3, 3), (2, 3)]
    twice = in_turns(make, turns * 2)
    assert sorted(numbers(twice[:7])) == sorted(numbers(twice[7:])) == list(range(180))


def test_a_rank_keeps_its_blocks_when_a_short_epoch_resumes_out_of_step(rows):
    def make(rank, world_size):
        options = {"rank": rank, "world_size": world_size, "even": False}
        return by_blocks(rows, 2, steps_per_epoch=18 // world_size, **options)()

    _, *later = in_turns(make, [(2, 1), *[(3, None)] * 4])
    owned = [{n // 5 for n in column(flat(part[rank] for part in later))} for rank in range(3)]
    assert sum(map(len, owned)) <= len(set.union(*owned)) + 2


def test_a_state_forgets_the_world_sizes_of_finished_rounds(rows):
    loader = resumed(by_blocks(rows, 10, steps_per_epoch=4), 1, rank=0, world_size=2)
    other = rows.batch(20, shuffle="blocks", steps_per_epoch=4)
    other.load_state_dict(loader.state_dict())
    counts = [len(other.state_dict()["segments"]) for _ in range(4) if epoch(other)]
    assert counts == [2, 2, 2, 1]


def test_ranks_that_are_found_late_go_on_from_a_state(rows, monkeypatch):
    make = by_blocks(rows, even=False)
    [before] = in_turns(make, [(2, 7)])
    late = [resumed(make, 7, rank="auto") for _ in range(3)]
    seen = column(flat(before))
    for rank, loader in enumerate(late):
        monkeypatch.setenv("RANK", str(rank))
        monkeypatch.setenv("WORLD_SIZE", "3")
        seen += column(loader)
    assert sorted(seen) == list(range(203))


@pytest.mark.parametrize("segments", [[[0, 0]], [[0, 0, 0]], [[0, 9, 2], [0, 3, 1]], [None], 2])
def test_damaged_segments_are_named(segments, rows):
    loader = by_blocks(rows)()
    with pytest.raises(ValueError, match='damaged: "segments"'):
        loader.load_state_dict(loader.state_dict() | {"segments": segments})
