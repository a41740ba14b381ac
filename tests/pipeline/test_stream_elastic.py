"""Streams that resume on other ranks or under other weights, with every sample once."""

import json
import random
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

import aioloader as al
from tests.files import tar_bytes
from tests.stored.loaders import LOADERS
from tests.support import Numbers, epoch, flat, with_draw

CHANGES = [(2, 3), (4, 2), (1, 4)]
EOS = 10**6


def saved(loader):
    return json.loads(json.dumps(loader.state_dict()))


def values(batch):
    """Numbers, or a row's tokens."""
    if isinstance(batch, dict) and "segment_ids" in batch:
        return [n for n in batch["input_ids"][batch["segment_ids"] > 0].tolist() if n != EOS]
    return (batch["n"] if isinstance(batch, dict) else batch).tolist()


def trace(stream, ranks, states=None, batch_size=2, **options):
    """For each rank, its batches of one epoch, and its state before the first and after each."""
    traces = []
    for rank in range(ranks):
        loader = stream.batch(batch_size, rank=rank, world_size=ranks, even=False, **options)
        if states is not None:
            loader.load_state_dict(states)
            loader.set_epoch(states[0]["epoch"])
        batches, places = [], [saved(loader)]
        for batch in loader:
            batches.append(values(batch))
            places.append(saved(loader))
        traces.append((batches, places))
    return traces


def cut_at(traces, step):
    had = [value for batches, _ in traces for value in flat(batches[:step])]
    return had, [states[min(step, len(states) - 1)] for _, states in traces]


def everything(traces):
    return cut_at(traces, 10**9)[0]


def longest(traces):
    return max(len(batches) for batches, _ in traces)


def documents(first, count):
    """Every token differs."""
    return [list(range(first + 20 * n, first + 20 * n + 1 + n * 7 % 9)) for n in range(count)]


def lines(put, files, length):
    for file in range(files):
        rows = (f'{{"n": {100 * file + n}}}\n' for n in range(length + file % 3))
        folder = put(f"{files}/{file}.jsonl", "".join(rows)).parent
    numbers = [100 * file + n for file in range(files) for n in range(length + file % 3)]
    return al.load_stream(folder, shuffle=True), numbers


def twice(number):
    yield from (2 * number, 2 * number + 1)


def packed_mix(put, **options):
    web, code = documents(0, 14), documents(1000, 8)
    sources = [al.Stream(web).shuffle(3), al.as_dataset(code).stream(shuffle=True)]
    mixed = al.mix(sources, [2, 1], by="tokens").shuffle(4)
    return mixed.pack(10, EOS, **options).shuffle(2), flat(web + code)


def shuffled(stream, numbers):
    return stream.shuffle(5), numbers


STREAMS = {
    "a list": lambda _: (al.Stream(range(21)), range(21)),
    "a generator": lambda _: (al.Stream(lambda: iter(range(21))).shuffle(4), range(21)),
    "a dataset": lambda _: (Numbers(21).stream(shuffle=True).shuffle(3).shuffle(4), range(21)),
    "filtered": lambda _: (al.Stream(range(40)).shuffle(6).filter(lambda n: n < 15), range(15)),
    "flat_map": lambda _: (al.Stream(range(11)).flat_map(twice).shuffle(3), range(22)),
    "lists": lambda _: (al.Stream(range(21)).shuffle(4).map_batches(list, 3), range(21)),
    "many files": lambda put: shuffled(*lines(put, 5, 4)),
    "three files": lambda put: shuffled(*lines(put, 3, 6)),
    "one file": lambda put: lines(put, 1, 21),
    "a packed mix": packed_mix,
    "whole documents": lambda put: packed_mix(put, whole_documents=True, window=5),
}


@pytest.mark.parametrize("name", STREAMS)
def test_other_ranks_give_the_rest_of_the_epoch_from_every_step(name, put):
    stream, expected = STREAMS[name](put)
    for before, after in CHANGES:
        old = trace(stream, before)
        for step in range(longest(old) + 1):
            had, states = cut_at(old, step)
            assert sorted(had + everything(trace(stream, after, states))) == sorted(expected)


@pytest.mark.parametrize("name", STREAMS)
def test_ranks_may_change_again_and_again_and_each_run_resumes_exactly(name, put):
    stream, expected = STREAMS[name](put)
    for seed in range(5):
        chance, had, states = random.Random(seed), [], None
        for _ in range(4):
            traces = trace(stream, chance.randint(1, 5), states, chance.randint(1, 2), seed=seed)
            some, states = cut_at(traces, step := chance.randint(0, 2))
            had += some
        assert sorted(had + everything(trace(stream, 3, states, seed=seed))) == sorted(expected)
        again = trace(stream, len(states), states, seed=seed)
        assert [flat(own) for own, _ in again] == [flat(own[step:]) for own, _ in traces]


@pytest.mark.parametrize("name", ["a list", "a dataset", "many files", "three files", "one file"])
@pytest.mark.parametrize(("before", "after"), CHANGES)
def test_a_cycling_stream_finishes_each_round_once(name, before, after, put):
    stream, numbers = STREAMS[name](put)
    options = {"batch_size": 1, "steps_per_epoch": 40}
    old = trace(stream, before, **options)
    for step in (2, 7):
        had, states = cut_at(old, step)
        for batches, places in trace(stream, after, states, **options):
            assert len(batches) == 40 - step
            assert not before_round(places[-1], 2)
            had += flat(b for b, s in zip(batches, places[1:], strict=True) if before_round(s, 2))
        assert Counter(had) == dict.fromkeys(numbers, 2)


def before_round(state, number):
    reach = state["spot"][2]
    return reach is None or reach[1] < number


def test_take_counts_what_earlier_ranks_took():
    stream = al.Stream(range(100)).take(23).shuffle(4)
    for step in range(7):
        had, states = cut_at(trace(stream, 2), step)
        had += everything(trace(stream, 3, states))
        assert len(had) == len(set(had)) == 23


def test_buckets_resume_on_other_ranks():
    stream = al.Stream(range(1, 60)).shuffle(7).bucket(float, 100, 12)
    old = trace(stream, 2, batch_size=1)
    for step in range(longest(old)):
        had, states = cut_at(old, step)
        assert sorted(had + everything(trace(stream, 3, states, 1))) == list(range(1, 60))


def test_no_draw_repeats_after_a_change_of_ranks():
    stream = al.Stream(range(60)).map(with_draw).transform(lambda s, rng: (s[1], rng.random()))

    def draws(rank, ranks, states, steps):
        loader = stream.batch(3, rank=rank, world_size=ranks, even=False)
        if states:
            loader.load_state_dict(states)
        found = [flat(flat([batch])) for _, batch in zip(range(steps), loader, strict=False)]
        return flat(found), saved(loader)

    old = [draws(rank, 2, None, 4) for rank in range(2)]
    new = [draws(rank, 3, [state for _, state in old], 99) for rank in range(3)]
    found = flat(found for found, _ in old + new)
    assert len(found) == len(set(found)) == 120


@pytest.mark.parametrize(("before", "after"), CHANGES)
def test_remote_shards_are_read_again_for_no_more_than_a_window(before, after, serve):
    window, size, count = 4, 100_000, 12

    def shard(first):
        return tar_bytes((f"{n}.bin", bytes(size)) for n in range(first, first + count))

    server = serve({f"{n}.tar": shard(count * n) for n in range(4)})
    stream = al.load_stream(server.urls, shuffle=True).shuffle(window)
    stream = stream.map(lambda sample: int(sample["__key__"]))
    old = trace(stream, before, batch_size=3)
    for step in range(longest(old) + 1):
        had, states = cut_at(old, step)
        server.requests.clear()
        rest = everything(trace(stream, after, states, 3))
        assert sorted(had + rest) == list(range(4 * count))
        # A request that is cut off has no size, so this asks where each file is first wanted.
        starts = first_bytes_wanted(server)
        wanted = sum(count - start // size for start in starts.values())
        assert wanted <= len(rest) + before * (window + 1)


def first_bytes_wanted(server):
    starts = {}
    for request in server.requests:
        first, _, last = request.headers.get("Range", "bytes=0-")[6:].partition("-")
        if last != "4095":  # opening a file reads its first header
            starts[request.name] = min(starts.get(request.name, 2**62), int(first))
    return starts


def mix_of(weights, **options):
    sources = [al.Stream(range(400)).shuffle(8), al.Stream(range(1000, 1400))]
    return al.mix(sources, weights, **options).shuffle(10)


@pytest.mark.parametrize(("before", "after"), [(1, 1), (2, 2), (2, 3)])
def test_a_mix_goes_on_under_new_weights_and_loses_nothing(before, after):
    had, states = cut_at(trace(mix_of([9, 1]), before, batch_size=7), 9)
    traces = trace(mix_of([1, 3]), after, states, 7)
    assert sorted(had + everything(traces)) == [*range(400), *range(1000, 1400)]
    for batches, _ in traces:
        assert np.mean(np.array(flat(batches)[20:100]) >= 1000) == pytest.approx(0.75, abs=0.06)
    step = 1  # within what was left over
    again = trace(mix_of([1, 3]), after, cut_at(traces, step)[1], 7)
    assert [own for own, _ in again] == [own[step:] for own, _ in traces]


def test_a_ranks_own_state_is_enough_for_new_weights_and_a_source_may_be_turned_off():
    options = {"rank": 1, "world_size": 2, "steps_per_epoch": 5}
    loader = mix_of([1, 1], on_exhausted="cycle").batch(7, **options)
    had = flat(epoch(loader))
    resumed = mix_of([0, 1], on_exhausted="cycle").batch(7, **options)
    resumed.load_state_dict(saved(loader))
    rest = flat(epoch(resumed) + epoch(resumed))
    assert len(set(had + rest)) == 105
    assert min(rest[20:]) >= 1000


def test_a_mix_that_stops_gives_nothing_twice():
    sources = [al.Stream(range(13)).shuffle(3), al.Stream(range(100, 160)).shuffle(9)]
    stream = al.mix(sources, on_exhausted="stop").shuffle(6)
    old = trace(stream, 2)
    for step in range(longest(old)):
        had, states = cut_at(old, step)
        had += everything(trace(stream, 1, states))
        assert len(had) == len(set(had))
        assert set(range(13)) <= set(had)


def test_states_that_cannot_be_dealt_out_are_refused_with_the_reason():
    def refused(stream, states, reason, **options):
        with pytest.raises(ValueError, match=reason):
            stream.batch(2, rank=0, world_size=3, even=False, **options).load_state_dict(states)

    plain = al.Stream(range(40))
    first = cut_at(trace(plain, 2), 3)[1][0]
    refused(plain, first, "world_size=2.*per rank")
    refused(plain, [first, first], r"one from each of the 2 ranks.*\[0, 0\]")
    refused(plain, cut_at(trace(plain, 3), 1)[1][1], "rank=1.*per rank")
    early, late = (cut_at(trace(plain, 2, steps_per_epoch=9), step)[1] for step in (1, 2))
    refused(plain, [early[0], late[1]], "from one step", steps_per_epoch=9)
    for stream, reason in (
        (al.Stream(lambda rank, world_size: range(rank, 40, world_size)), "splits itself"),
        (plain.shuffle(8).take(20), "Put it before"),
    ):
        refused(stream, cut_at(trace(stream, 2), 1)[1], reason)
        between_epochs = cut_at(trace(stream, 2), 99)[1]
        assert everything(trace(stream, 3, between_epochs)) == []


def test_a_state_of_version_1_moves_to_other_ranks_once_it_has_been_saved_again():
    stored = json.loads((Path(__file__).parents[1] / "stored/states-v1.json").read_text())
    state, loader = stored["cycled"]["state"], LOADERS["cycled"](None)
    wider = loader.dataset.batch(1, rank=0, world_size=2, steps_per_epoch=4)
    with pytest.raises(ValueError, match="version 1"):
        wider.load_state_dict(state)
    loader.load_state_dict(state)
    assert next(iter(loader)).tolist() == [2, 4]
    traces = trace(loader.dataset, 2, [saved(loader)], 1, steps_per_epoch=4)
    assert traces[0][0] != traces[1][0]
    assert [len(batches) for batches, _ in traces] == [1, 1]


def test_states_that_were_loaded_before_the_ranks_began_are_dealt_to_them(monkeypatch):
    stream = al.Stream(range(30)).shuffle(4)
    had, states = cut_at(trace(stream, 2), 3)
    loaders = [stream.batch(2, rank="auto", even=False) for _ in range(3)]
    for loader in loaders:
        loader.load_state_dict(states)
    for rank, loader in enumerate(loaders):
        monkeypatch.setenv("RANK", str(rank))
        monkeypatch.setenv("WORLD_SIZE", "3")
        had += flat(epoch(loader))
    assert sorted(had) == list(range(30))


@pytest.mark.parametrize(
    ("sizes", "ranks", "steps"), [([10] * 6, 4, 25), ([4, 40, 4, 40], 2, 88), ([2, 30, 8], 3, 40)]
)
def test_every_file_gets_the_same_number_of_passes(sizes, ranks, steps, put):
    for file, size in enumerate(sizes):
        folder = put(f"{file}.jsonl", f'{{"n": {file}}}\n' * size).parent
    seen = Counter(everything(trace(al.load_stream(folder), ranks, steps_per_epoch=steps)))
    passes = [seen[file] / size for file, size in enumerate(sizes)]
    assert max(passes) - min(passes) <= 1


def test_sources_that_change_places_do_not_pass_for_new_weights():
    sources, weights = {"a": range(9), "b": range(100, 109)}, {"a": 4, "b": 1}
    [state] = cut_at(trace(al.mix(sources, weights), 1), 2)[1]
    with pytest.raises(ValueError, match=r"saved with sources=\[\['a', 'b'"):
        al.mix(dict(reversed(sources.items())), weights).batch(2).load_state_dict(state)


def test_a_paused_source_is_read_once_its_weight_is_raised_even_in_the_last_window():
    def mixed(weights):
        return al.mix([range(9), range(100, 109)], weights).shuffle(20).map_batches(list, 4)

    had, states = cut_at(trace(mixed([1, 0]), 1), 2)
    assert sorted(had + everything(trace(mixed([1, 1]), 1, states))) == [
        *range(9),
        *range(100, 109),
    ]


def test_a_rank_that_has_run_out_waits_for_the_others_whatever_changes():
    def mixed(weights):
        return al.mix([range(5), range(0)], weights)

    had, states = cut_at(trace(mixed([1, 1]), 2), 1)
    assert [state["finished"] for state in states] == [False, True]
    weighed = [mixed([1, 2]).batch(2, rank=rank, world_size=2, even=False) for rank in range(2)]
    for loader, state in zip(weighed, states, strict=True):
        loader.load_state_dict(state)
    for given in (states, list(map(saved, weighed))):
        for ranks in (1, 2, 3):
            new = [
                mixed([1, 2]).batch(2, rank=r, world_size=ranks, even=False) for r in range(ranks)
            ]
            for loader in new:
                loader.load_state_dict(given)
            assert sorted(had + flat(flat(map(epoch, new)))) == list(range(5))
