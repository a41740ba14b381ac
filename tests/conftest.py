import os
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")


@pytest.fixture
def data():
    folder = os.environ.get("AIOLOADER_TEST_DATA")
    if not folder:
        pytest.skip("AIOLOADER_TEST_DATA does not name the folder of public test files")
    return Path(folder)


@pytest.fixture
def torch():
    return pytest.importorskip("torch", reason="torch is not installed")


@pytest.fixture
def tv():
    return pytest.importorskip("torchvision.transforms", reason="torchvision is not installed")


@pytest.fixture(autouse=True)
def _not_a_rank(monkeypatch):
    for name in ("RANK", "OMPI_COMM_WORLD_RANK", "SLURM_PROCID"):
        monkeypatch.delenv(name, raising=False)
