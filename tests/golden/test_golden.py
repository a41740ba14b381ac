"""Batches, draws and states are part of the state format, so no change to the engine moves them."""

import json

import pytest

from tests.golden.loaders import GOLDEN, LOADERS, make, record


@pytest.mark.parametrize(
    "options",
    [{}, {"num_workers": 1, "concurrency": 1, "prefetch": 1, "memory_limit": 1}],
    ids=["defaults", "starved"],
)
@pytest.mark.parametrize("name", LOADERS)
def test_batches_and_states_are_those_recorded(name, options, tmp_path):
    assert record(make(name, tmp_path, **options)) == json.loads(GOLDEN.read_text())[name]
