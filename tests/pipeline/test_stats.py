import asyncio
import time

import pytest

import aioloader as al
from aioloader.codecs import image as decoding
from tests.support import Numbers

pytestmark = pytest.mark.usefixtures("no_collections")


def slow(value):
    time.sleep(0.02)
    return value


class Encoded(Numbers):
    async def get(self, index):
        return al.EncodedImage(b"")


class Remote(Numbers):
    async def get(self, index):
        for _ in range(4):
            await asyncio.sleep(0.005)
        return index


@pytest.mark.parametrize("stage", ["fetch", "decode", "transform", "collate", "consumer"])
async def test_the_slow_stage_is_the_bottleneck(stage, monkeypatch):
    monkeypatch.setattr(decoding, "decode_image", lambda _: slow(0))
    dataset = {
        "fetch": Remote(24),
        "decode": Encoded(24),
        "transform": Numbers(24).transform(slow),
    }.get(stage, Numbers(24))
    collate = slow if stage == "collate" else None
    loader = al.DataLoader(dataset, collate_fn=collate, concurrency=1, num_workers=1)
    async for batch in loader:
        if stage == "consumer":
            slow(batch)
    stats = loader.stats()
    assert stats.bottleneck == stage
    assert (stats.samples, stats.batches, stats.stages["fetch"].items) == (24, 24, 24)
    assert str(stats).splitlines()[-1].startswith(f"bottleneck: {stage}. ")
    if stage != "consumer":
        assert stats.stages[stage].busy_seconds > 0.1
    if stage == "fetch":
        assert stats.stages["collate"].input_wait_seconds > 0.3
        assert "concurrency=1" in stats.advice
    else:
        assert stats.stages["fetch"].output_wait_seconds > 0.1


async def test_a_blocked_callers_loop_is_named_with_its_switch():
    loader = al.DataLoader(Remote(24), 2, concurrency=2)
    async for _ in loader:
        time.sleep(0.04)
    assert loader.stats().bottleneck == "fetch"
    assert "background = True" in loader.stats().advice


def test_stages_with_nothing_to_do_see_nothing():
    loader = al.DataLoader(range(10), 4)
    assert loader.stats().samples == 0
    assert len(list(loader)) == 3
    items = {name: stage.items for name, stage in loader.stats().stages.items()}
    assert items == {"fetch": 10, "decode": 0, "transform": 0, "collate": 10}


def test_progress_shows_the_epoch_and_ends_with_break(capsys):
    loader = al.DataLoader(range(10), 2, progress=True)
    assert len(list(loader)) == 5
    for _ in loader:
        break
    first, second, _ = capsys.readouterr().err.split("\n")
    assert "epoch 0" in first
    assert "5/5" in first
    assert "1/5" in second
