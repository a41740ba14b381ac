import copy
import itertools
import threading
import weakref

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import aioloader as al
from aioloader.datasets.blocks import dataset as blocks
from aioloader.sampling.blocks import Layout
from tests.files import column, need, parquet_bytes
from tests.support import Numbers, aepoch, assert_same, check_resume_at_every_step, epoch, flat

SIZES = st.lists(st.integers(1, 9), max_size=30)


@given(SIZES, st.data())
def test_views_of_views_keep_samples_with_their_blocks(sizes, data):
    layout, owners = Layout(np.cumsum([0, *sizes])), np.repeat(range(len(sizes)), sizes)
    for _ in range(2):
        chosen = span = range(len(owners))[data.draw(st.slices(len(owners)))]
        if data.draw(st.booleans()):
            chosen, span = data.draw(st.permutations(chosen)), None
        layout, owners = (
            layout.of_view(len(chosen), np.array(chosen, int).take, span),
            owners[list(chosen)],
        )
        groups = [layout.at(np.arange(*pair)) for pair in itertools.pairwise(layout.edges)]
        assert [g.tolist() for g in groups] == [
            np.flatnonzero(owners == n).tolist() for n in np.unique(owners)
        ]


@pytest.fixture
def groups(serve, monkeypatch):
    """100 row groups of 50 rows, of which a request reads one and a window holds 32."""
    server = serve({"a.parquet": parquet_bytes({"n": range(5000)}, row_group_size=50)})
    dataset = al.load(server.urls, storage_options={"hedge": False}, block_memory=1)
    monkeypatch.setattr(blocks, "_WINDOW_BYTES", 32 * dataset._blocks().block_bytes)
    server.requests.clear()
    return dataset, server.requests


@pytest.mark.parametrize("options", [{}, {"collate_fn": al.default_collate}])
@pytest.mark.parametrize(
    ("view", "length"),
    [
        (lambda data: data, 5000),
        (lambda data: data.shard(3, 1), 1667),
        (lambda data: data.split([0.8, 0.2])[0].transform(lambda row: row), 4000),
        (lambda data: al.concat([data[:2500], data[:2499:-1]]), 5000),
    ],
)
def test_an_epoch_over_all_ranks_reads_each_block_about_once(view, length, options, groups):
    dataset, requests = groups
    options = {"shuffle": True, "world_size": 2, "even": False, **options}
    seen = flat(column(view(dataset).batch(20, rank=rank, **options)) for rank in range(2))
    assert len(seen) == len(set(seen)) == length
    assert 100 <= len(requests) <= 104
    assert len({n // 50 for n in seen[:20]}) > 8


def test_reading_in_order_or_as_a_stream_reads_each_block_once(groups):
    dataset, requests = groups
    assert column(dataset.batch(333)) == list(range(5000))
    assert sorted(column(dataset.stream(shuffle=True).batch(333))) == list(range(5000))
    assert 200 <= len(requests) <= 204


def test_a_resume_reads_no_block_that_is_finished_with(groups):
    dataset, requests = groups
    loader = dataset.batch(100, shuffle=True)
    states = [loader.state_dict() for _ in loader]
    loader = copy.deepcopy(dataset).batch(100, shuffle=True)  # which has none of them in memory
    loader.load_state_dict(states[39])
    requests.clear()
    assert len(column(loader)) == 1000
    assert 20 <= len(requests) <= 25


def test_short_epochs_go_on_in_the_blocks_that_are_in_memory(groups):
    dataset, requests = groups
    loader = dataset.batch(25, shuffle=True, steps_per_epoch=20)
    assert sorted(flat(column(loader) for _ in range(10))) == list(range(5000))
    assert len(requests) < 110


def test_substitutes_come_from_blocks_that_are_in_memory(groups):
    dataset, requests = groups
    fragile = dataset.transform(lambda row: {"n": row["n"] + 0 // (row["n"] % 10)})
    assert len(column(fragile.batch(50, shuffle=True, on_error="replace"))) == 5000
    assert len(requests) < 150


async def test_a_users_length_is_asked_only_on_its_own_loop(put):
    class Local(Numbers):
        def __len__(self):
            assert threading.current_thread() is threading.main_thread()
            return 3

        async def get(self, index):
            return {"n": index}

    both = al.concat([Local(3)[:], al.load(put("a.parquet", parquet_bytes({"n": [3, 4]})))])[:]
    for shuffle in (False, "blocks"):
        assert sorted(column(await aepoch(both.batch(2, shuffle=shuffle)))) == [0, 1, 2, 3, 4]


def test_it_resumes_exactly_but_not_under_other_blocks(put):
    def make(size=3, **options):
        path = put(f"{size}.parquet", parquet_bytes({"n": range(23)}, row_group_size=size))
        return al.load(path).batch(
            4, **{"shuffle": "blocks", "rank": 1, "world_size": 2, **options}
        )

    batches = check_resume_at_every_step(make)
    assert batches[:3] != batches[3:]
    check_resume_at_every_step(lambda: make(steps_per_epoch=2), epochs=3)
    for other in (make(size=4), make(shuffle="full")):
        with pytest.raises(ValueError, match="saved with shuffle=blocks"):
            other.load_state_dict(make().state_dict())


def test_a_state_is_refused_under_another_window(put, monkeypatch):
    path = put("a.parquet", parquet_bytes({"n": range(900)}, row_group_size=10))
    state = al.load(path).batch(4, shuffle="blocks").state_dict()
    monkeypatch.setattr(blocks, "_WINDOW_BYTES", 50 * al.load(path)._blocks().block_bytes)
    with pytest.raises(ValueError, match="saved with a window of"):
        al.load(path).batch(4, shuffle="blocks").load_state_dict(state)


@pytest.mark.parametrize("options", [{}, {"collate_fn": al.default_collate}])
@pytest.mark.parametrize("gaps", [False, True])
def test_many_columns_from_many_blocks_keep_their_values_and_types(options, gaps, put):
    n = np.arange(400)
    table = {"n": n, "odd": n % 2 == 1, "half": (n / 2).astype("f4"), "low": (n % 7).astype("u1")}
    table["pair"] = np.stack([n, -n], axis=1).astype("i2")
    pairs = need("pyarrow").FixedSizeListArray.from_arrays(table["pair"].ravel(), 2)
    stored = table | {
        "pair": pairs,
        "n": [None if gaps and one == 7 else one for one in range(400)],
    }
    dataset = al.load(put("a.parquet", parquet_bytes(stored, row_group_size=10)))
    view = dataset[:7:-1] if gaps else dataset  # whose first block, with the gap, isn't plain
    batches = list(view.batch(50, shuffle="blocks", **options))
    assert sorted(column(batches)) == list(range(8 * gaps, 400))
    for batch in batches:
        assert_same(batch, {name: values[batch["n"]] for name, values in table.items()})


def test_a_window_of_hundreds_of_blocks_is_read_once_and_two_are_kept(put, monkeypatch):
    dataset = al.load(put("a.parquet", parquet_bytes({"n": range(8000)}, row_group_size=4)))
    found, reads, alive, most = dataset._blocks(), [], weakref.WeakSet(), [0]
    monkeypatch.setattr(blocks, "_WINDOW_BYTES", 600 * found.block_bytes)

    def read(number, original=found.read):
        alive.add(block := original(number))
        reads.append(number)
        most.append(len(alive))
        return block

    vars(found)["read"] = read
    assert sorted(column(dataset.batch(100, shuffle="blocks"))) == list(range(8000))
    assert sorted(reads) == list(range(2000))
    assert 500 <= max(most) <= 1300


def test_true_means_blocks_only_for_remote_or_large_data(put, groups, monkeypatch, caplog):
    path = put("a.parquet", parquet_bytes({"n": range(900)}, row_group_size=10))

    def order(dataset):
        return dataset.batch(1, shuffle=True).state_dict()["order"].split()[0]

    assert (order(groups[0]), order(al.load(path))) == ("shuffle=blocks", "shuffle=full")
    monkeypatch.setattr(blocks, "_SMALL_BYTES", 100)
    monkeypatch.setattr(blocks, "_WINDOW_BYTES", 100)
    large = al.load(path, block_memory=1)
    assert order(large) == "shuffle=blocks"
    assert sorted(column(large.batch(50, shuffle=True))) == list(range(900))
    assert not caplog.text
    assert column(large.batch(450, shuffle="full")) == list(al.RandomSampler(900))
    assert 'Pass shuffle="blocks"' in caplog.text


def test_data_without_blocks_can_be_shuffled_by_them_too():
    order = flat(epoch(al.DataLoader(np.arange(600_000), 10_000, shuffle="blocks")))
    assert sorted(order) == list(range(600_000))
    assert 128 < len({n // 1024 for n in order[:50_000]}) <= 256
    assert epoch(al.DataLoader([], 2, shuffle="blocks")) == []
