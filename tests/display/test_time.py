"""The plot and the trace."""

import collections
import dataclasses
import itertools
import json
import pickle
import threading
import time
import tracemalloc
from xml.etree import ElementTree

import numpy as np
import pytest

import aioloader as al
from aioloader.pipeline.stats import StageStats, Stats
from aioloader.runtime.meters import Meters
from tests.support import Numbers, epoch, eventually

SVG = "{http://www.w3.org/2000/svg}"


def traced(loader, folder):
    loader.stats().save_trace(folder / "trace.json")
    events = json.loads((folder / "trace.json").read_text())["traceEvents"]
    names = {e["tid"]: e["args"]["name"] for e in events if e["name"] == "thread_name"}
    tracks = collections.defaultdict(list)
    for event in events:
        if event["ph"] == "X":
            tracks[names[event["tid"]]].append(event)
    for track in tracks.values():
        assert all(a["ts"] + a["dur"] <= b["ts"] for a, b in itertools.pairwise(track))
    return events, tracks


def samples_in(events, name):
    return sum(e["args"]["samples"] for e in events if (e["name"], e["ph"]) == (name, "X"))


async def test_the_trace_has_each_threads_work_and_the_consumers_steps(tmp_path):
    threads = set()

    def slow(number):
        threads.add(threading.get_ident())
        time.sleep(0.002)
        return number

    loader = Numbers(64, jitter=0.01).transform(slow).batch(8, num_workers=2, concurrency=32)
    async for _ in loader:
        time.sleep(0.005)
    events, tracks = traced(loader, tmp_path)

    assert samples_in(events, "transform") == samples_in(events, "collate") == 64
    transforms = [event for event in events if event["name"] == "transform"]
    assert len({event["tid"] for event in transforms}) == len(threads)
    assert all(event["dur"] >= 1900 * event["args"]["samples"] for event in transforms)
    assert [e["name"] for e in tracks["your loop"]] == ["waiting", *["step", "waiting"] * 7]
    assert all(event["dur"] >= 4900 for event in tracks["your loop"][1::2])
    # Concurrent fetches are counted, and their summed time is no span.
    assert samples_in(events, "fetch") == 0
    assert [e["args"]["samples"] for e in events if e["name"] == "fetched"][-1] == 64
    assert "fetching" in {event["name"] for event in tracks["fetch"]}


def test_a_gather_is_a_span_on_its_worker(tmp_path):
    loader = al.DataLoader(np.zeros((100, 4)), 10)
    epoch(loader)
    assert samples_in(traced(loader, tmp_path)[0], "fetch") == 100


def test_a_streams_map_is_traced(tmp_path):
    loader = al.Stream(range(100)).map(abs).batch(10)
    epoch(loader)
    assert samples_in(traced(loader, tmp_path)[0], "transform") == 100


async def test_a_stalled_fetch_is_in_the_trace(tmp_path):
    dataset = Numbers(2, stuck=[1])
    async with al.DataLoader(dataset) as loader:
        batches = aiter(loader)
        await anext(batches)
        await eventually(lambda: 1 in dataset.asked)
        time.sleep(0.02)
        last = traced(loader, tmp_path)[1]["fetch"][-1]
    assert (last["name"], last["dur"] >= 19_000) == ("fetching", True)


def test_a_long_epoch_keeps_only_its_latest_records():
    meters = Meters()
    tracemalloc.start()
    for number in range(100_500):
        meters.stages["decode"].add(number, 0.0)
    held, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    recording = meters.timeline.snapshot()
    assert held < 2_000_000
    assert [span.samples for span in recording.spans()] == list(range(50_000, 100_500))
    assert recording.dropped == 50_000


def test_the_trace_is_no_part_of_the_dataclass(tmp_path):
    loader = al.DataLoader(range(100), 10)
    epoch(loader)
    stats = loader.stats()
    rebuilt = dataclasses.replace(stats)
    assert " ".join(dataclasses.asdict(stats)) == (
        "stages bottleneck advice samples batches failures elapsed_seconds first_batch_seconds "
        "consumer_wait_seconds workers concurrency fallbacks gil_seconds translated translation"
    )
    assert pickle.dumps(stats) == pickle.dumps(rebuilt)
    assert pickle.loads(pickle.dumps(stats)) == stats == rebuilt
    with pytest.raises(ValueError, match=r"loader\.stats\(\)"):
        rebuilt.save_trace(tmp_path / "trace.json")


def test_bars_are_in_proportion_to_the_time(tmp_path):
    stages = {"decode": StageStats(8, 9.0, 1.0, 4.0), "transform": StageStats(0, 0, 0, 0)}
    stats = Stats(stages, "decode", "<b>advice", 8, 2, 0, 10.0, 1.0, 7.0, 2, 4)
    stats.plot().save(tmp_path / "plot.svg")
    drawing = ElementTree.parse(tmp_path / "plot.svg")
    widths = {
        bar[0].text: float(bar.get("width")) for bar in drawing.iter(f"{SVG}rect") if len(bar)
    }
    second = widths["decode: waiting for input 1 s"]
    assert {name: width / second for name, width in widths.items() if width} == {
        "decode: working 5 s": 5,
        "decode: waiting for input 1 s": 1,
        "decode: held back 4 s": 4,
        "your loop: working 2 s": 2,
        "your loop: waiting for input 8 s": 8,
    }
    assert "50%, the bottleneck" in [text.text for text in drawing.iter(f"{SVG}text")]
    assert "&lt;b&gt;advice" in stats._repr_html_()
    assert "&lt;b&gt;advice" in stats.plot()._repr_html_()


def test_a_loader_that_has_not_run_has_an_empty_plot_and_trace(tmp_path):
    loader = al.DataLoader(range(4))
    assert "Nothing has run yet" in loader.stats().plot()._repr_html_()
    assert traced(loader, tmp_path)[1] == {}
