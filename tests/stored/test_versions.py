"""What earlier releases stored must open in every later one. These files are never rewritten.

Saved pipelines and shards have theirs in `tests/saving`, and ledgers in `tests/ingest`.
"""

import functools
import json
import shutil
from pathlib import Path

import pytest

import aioloader as al
from tests.stored import streams
from tests.stored.loaders import FOREIGN, LINES, LOADERS, ON_RANKS, SEEDED, Rotating
from tests.support import Numbers, epoch, flat, in_turns

HERE = Path(__file__).parent


@pytest.mark.parametrize("name", LOADERS)
def test_a_state_of_version_1_resumes_with_the_batches_that_followed_it(name, put):
    saved = json.loads((HERE / "states-v1.json").read_text())[name]
    loader = LOADERS[name](put("rows.jsonl", LINES))
    loader.load_state_dict(saved["state"])
    assert (loader.epoch, loader.step) == (1, 2)
    assert epoch(loader) == saved["rest"]


def saved_with_seeds(name):
    return json.loads((HERE / "states-v1-seeds.json").read_text())[name]


def resumed_twice(make, state):
    """From `state`, and then from the state of version 2 that one more batch leaves."""
    first = make()
    first.load_state_dict(state)
    batch = next(iter(first)).tolist()
    later = json.loads(json.dumps(first.state_dict()))
    assert later["version"] == 2
    second = make()
    second.load_state_dict(later)
    return second, [batch, *epoch(second)]


@pytest.mark.parametrize("name", SEEDED)
def test_a_state_of_version_1_keeps_its_order_whatever_the_loaders_seed(name):
    saved = saved_with_seeds(name)
    loader, rest = resumed_twice(SEEDED[name], saved["state"])
    assert (rest, epoch(loader)) == (saved["rest"], saved["next"])


@pytest.mark.parametrize("name", FOREIGN)
def test_a_state_of_version_1_ends_its_epoch_as_the_foreign_object_began_it(name, request):
    torch = request.getfixturevalue("torch") if name.startswith("torch") else None
    saved = saved_with_seeds(name)
    assert resumed_twice(lambda: FOREIGN[name](torch), saved["state"])[1] == saved["rest"]


def test_a_source_is_told_the_epochs_after_that_of_a_state_of_version_1():
    loader, fresh = FOREIGN["source"](None), FOREIGN["source"](None)
    loader.load_state_dict(saved_with_seeds("source")["state"])
    epoch(loader)
    fresh.set_epoch(2)
    assert epoch(loader) == epoch(fresh)


def test_a_users_set_epoch_does_not_move_a_state_of_version_1():
    saved, sampler = saved_with_seeds("own sampler"), Rotating()
    loader = al.DataLoader(range(12), 3, seed=7, sampler=sampler)
    loader.load_state_dict(saved["state"])
    sampler.set_epoch(8)
    assert epoch(loader) == saved["rest"]


@pytest.mark.parametrize("name", ["random", "own sampler", "source"])
def test_a_state_of_version_2_resumes_with_the_batches_that_followed_it(name):
    saved = json.loads((HERE / "states-v2.json").read_text())[name]
    loader = SEEDED[name]() if name in SEEDED else FOREIGN[name](None)
    loader.load_state_dict(saved["state"])
    assert epoch(loader) == saved["rest"]


def saved_on_ranks(version, name):
    return json.loads((HERE / f"states-v{version}-ranks.json").read_text())[name]


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("name", ON_RANKS)
def test_a_state_of_several_ranks_finishes_its_epoch_exactly(name, version, tmp_path):
    (make, ranks), saved = ON_RANKS[name], saved_on_ranks(version, name)
    turns = [(ranks, 1), (ranks, None)]
    first, later = in_turns(functools.partial(make, tmp_path), turns, saved["state"])
    assert [one + rest for one, rest in zip(first, later, strict=True)] == saved["rest"]


def values(ranks):
    return sorted(flat(batch["n"] if isinstance(batch, dict) else batch for batch in flat(ranks)))


@pytest.mark.parametrize("name", ["blocks", "buckets"])
def test_a_state_of_version_1_finishes_its_epoch_on_other_ranks(name, tmp_path):
    make, saved = functools.partial(ON_RANKS[name][0], tmp_path), saved_on_ranks(1, name)
    parts = in_turns(make, [(2, 1), (4, None)], saved["state"])
    assert values(flat(parts)) == values(saved["rest"])


@pytest.mark.parametrize("name", ["blocks", "a view"])
def test_the_epoch_after_that_of_a_state_of_version_1_has_the_new_order(name, tmp_path):
    make, ranks = ON_RANKS[name]
    loader, fresh = (make(tmp_path, rank=1, world_size=ranks) for _ in range(2))
    loader.load_state_dict(saved_on_ranks(1, name)["state"])
    epoch(loader)
    fresh.set_epoch(2)
    assert epoch(loader) == epoch(fresh)


def test_a_round_that_began_in_version_1_ends_in_its_order(tmp_path):
    make, saved = ON_RANKS["cycled blocks"][0], saved_on_ranks(1, "cycled blocks")
    parts = in_turns(functools.partial(make, tmp_path), [(2, None)] * 3, saved["state"])
    dealt = [
        number
        for ranks in parts
        for step in zip(*ranks, strict=True)
        for turn in zip(*(batch["n"] for batch in step), strict=True)
        for number in turn
    ]
    second_round = 161 - 96 - saved["state"]["position"]
    assert sorted(dealt[second_round:][:161]) == list(range(161))


def test_a_cache_of_version_1_answers_without_its_server(tmp_path):
    folder = shutil.copytree(HERE / "cache-v1", tmp_path / "cache")
    cache, url = al.DiskCache(folder, validate=False), (folder / "url.txt").read_text()
    assert cache.stats().entries == 1
    sample = al.UrlDataset([url], kind="bytes", cache=cache, retries=0)[0]
    assert sample["bytes"] == b"kept since version 1"


def test_an_index_of_version_1_spares_the_scan(serve, tmp_path, monkeypatch):
    monkeypatch.setenv("AIOLOADER_CACHE", str(tmp_path))
    lines = [f"{n}".ljust(50_000 + n) for n in range(100)]
    server = serve({"a.txt": "".join(f"{line}\n" for line in lines).encode()})
    len(al.load(server.urls))
    [built] = tmp_path.glob("indexes-v1/*")  # its name depends on the server's port
    shutil.copy(HERE / "index-v1", built)
    server.sent, dataset = 0, al.load(server.urls)
    assert len(dataset) == 100
    assert server.sent < 1_000_000
    assert dataset[77]["text"] == lines[77]


@pytest.mark.parametrize("streamed", [False, True])
def test_a_dataset_whose_order_has_changed_refuses_a_state_of_version_1(streamed):
    class Reordered(Numbers):
        def _check_state_of_version_1(self):
            raise ValueError("another order")

    loader = (Reordered(4).stream() if streamed else Reordered(4)).batch(2)
    next(iter(loader))
    state = loader.state_dict()
    loader.load_state_dict(state)
    assert epoch(loader) == [[2, 3]]
    spots = {name: state[name][:2] for name in ("spot", "epoch_spot") if streamed}
    loader.load_state_dict(state | spots | {"version": 1})
    with pytest.raises(ValueError, match="another order"):
        epoch(loader)


@pytest.mark.parametrize(
    ("version", "name"),
    [*((1, n) for n in streams.VERSION_1), *((2, n) for n in streams.VERSION_2)],
)
def test_a_streams_states_on_several_ranks_finish_their_epoch_exactly(version, name, tmp_path):
    saved = json.loads((HERE / f"states-v{version}-streams.json").read_text())[name]
    for rank, rest in enumerate(saved["rest"]):
        loader = streams.loader(streams.VERSION_2[name](tmp_path), rank)
        loader.load_state_dict(saved["states"])
        assert epoch(loader) == rest
