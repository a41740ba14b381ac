"""File streams that travel as whole batches give what their samples would."""

import json

import numpy as np
import pytest

import aioloader as al
from aioloader.streams import stretches
from tests.files import need, parquet_bytes
from tests.support import assert_same

ROWS = [{"n": n, "x": n / 4, "text": f"row {n}"} for n in range(700)]


@pytest.fixture(params=["parquet", "csv", "jsonl"])
def files(request, put):
    for number, rows in enumerate([ROWS[:301], ROWS[301:310], ROWS[310:]]):
        if request.param == "parquet":
            content = parquet_bytes(need("pyarrow").Table.from_pylist(rows), row_group_size=120)
        elif request.param == "csv":
            content = "n,x,text\n" + "".join(f"{r['n']},{r['x']},{r['text']}\n" for r in rows)
        else:
            content = "".join(f"{json.dumps(row)}\n" for row in rows)
        folder = put(f"{number}.{request.param}", content).parent
    return folder


def by_samples(stream, size, **options):
    """A `collate_fn` needs the samples."""
    return stream.batch(size, collate_fn=al.default_collate, **options)


def record(loader, epochs=2):
    return [(batch, loader.state_dict()) for _ in range(epochs) for batch in loader]


def assert_as_by_samples(stream, size, **options):
    whole, apart = stream.batch(size, **options), by_samples(stream, size, **options)
    found = record(whole)
    assert_same(found, record(apart))
    assert list(map(str, whole.failures)) == list(map(str, apart.failures))
    for cut in range(0, len(found) - 1, 3):
        resumed = stream.batch(size, **options)
        resumed.load_state_dict(found[cut][1])
        assert_same(next(iter(resumed)), found[cut + 1][0])
    return whole


def shift(batch, rng):
    return batch["n"] + rng.integers(1000)


def test_batches_and_states_are_those_of_samples_and_no_row_becomes_one(files, monkeypatch):
    monkeypatch.setattr(
        stretches.Stretch, "values", lambda *_: pytest.fail("a stretch was taken apart")
    )
    stream = al.load_stream(files, shuffle=True)
    for steps, options in (
        (stream, {}),
        (stream.shuffle(250), {"drop_last": True}),
        (stream.take(333).shuffle(40).shuffle(100), {"batch_transform": shift}),
        (stream, {"rank": 1, "world_size": 2, "steps_per_epoch": 5, "batch_transform": shift}),
        (stream.shuffle(90), {"rank": 3, "world_size": 4, "steps_per_epoch": 3}),
    ):
        loader = assert_as_by_samples(steps, 64, **options)
        assert "whole batches" not in loader.stats().fallbacks
    loader = al.load_stream(files).batch(700)
    [batch] = loader
    assert_same(
        batch, {"n": np.arange(700), "x": np.arange(700) / 4, "text": [r["text"] for r in ROWS]}
    )
    assert batch["n"].flags.writeable
    assert loader.stats().samples == loader.stats().stages["fetch"].items == 700


def test_arithmetic_is_done_to_whole_batches(files):
    stream = al.load_stream(files, features=["n", "x"]).transform(al.Multiply(2))
    loader = assert_as_by_samples(stream.shuffle(100), 64)
    assert "whole batches" not in loader.stats().fallbacks
    for field in ("n", "x"):
        assert_as_by_samples(al.load_stream(files).transform(al.Multiply(2).on(field)), 300)


def test_a_later_epoch_is_reached_by_skipping_stretches(files):
    loaders = [
        make(al.load_stream(files), 50, steps_per_epoch=3) for make in (al.Stream.batch, by_samples)
    ]
    for loader in loaders:
        loader.set_epoch(5)
    assert_same(*map(record, loaders))


@pytest.mark.parametrize("on_error", ["skip", "replace"])
@pytest.mark.parametrize("window", [None, 150])
def test_rows_that_fail_are_handled_as_among_samples(on_error, window, put):
    cells = [f"{n},{'oops' if n in (40, 500, 501) else n}" for n in range(900)]
    stream = al.load_stream(put("a.csv", "\n".join(["n,m", *cells, ""])), types=int)
    loader = assert_as_by_samples(
        stream.shuffle(window) if window else stream, 64, on_error=on_error
    )
    assert len(loader.failures) == 6


def test_a_mismatch_between_stretches_names_its_samples(put):
    put("0.jsonl", '{"n": 1}\n' * 3)
    stream = al.load_stream(put("1.jsonl", '{"n": "one"}\n' * 3).parent)
    with pytest.raises(al.SampleError, match=r"0\.jsonl, line 1.*1\.jsonl, line 1"):
        list(stream.batch(6))


@pytest.mark.parametrize("window", [None, 5])
def test_files_that_differ_in_the_types_of_a_field_give_what_their_samples_would(window, put):
    for number, value in enumerate(["1", "2.5", "null", "true"]):
        folder = put(f"{number}.jsonl", f'{{"n": {value}}}\n' * 4).parent
    stream = al.load_stream(folder)
    assert_as_by_samples(stream.shuffle(window) if window else stream, 3)
