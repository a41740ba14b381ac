import asyncio
import contextlib
import gc
import os
import shutil
import sys
from pathlib import Path

import pytest
from hypothesis import settings

from tests.servers import Server, s3_server
from tests.support import write_files

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--uvloop", action="store_true", help="for every loop, aioloader's own too")
    parser.addoption("--thorough", action="store_true", help="repeat the random trials in full")


def pytest_configure(config):
    if config.getoption("--uvloop"):
        import uvloop

        asyncio.set_event_loop_policy(uvloop.EventLoopPolicy())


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


@pytest.fixture
def serve():
    """Starts web servers on loopback, and stops them after the test."""
    with contextlib.ExitStack() as stack:
        yield lambda *given, **options: stack.enter_context(Server(*given, **options))


@pytest.fixture(scope="module")
def s3(tmp_path_factory):
    """One that served the whole run was seen to keep a core busy long after its last test."""
    if not shutil.which("rclone"):
        pytest.skip("rclone, which serves S3 to these tests, is not installed")
    pytest.importorskip("obstore", reason="the `cloud` extra is not installed")
    with s3_server(tmp_path_factory.mktemp("s3")) as server:
        yield server


@pytest.fixture(autouse=True)
def _loopback_only(monkeypatch, tmp_path_factory):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    # Without it, gloo listens on the address of this machine's name.
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo" if sys.platform == "linux" else "lo0")
    monkeypatch.setenv("AIOLOADER_CACHE", str(tmp_path_factory.getbasetemp() / "cache"))


@pytest.fixture(autouse=True)
def _not_a_rank(monkeypatch):
    for name in ("RANK", "OMPI_COMM_WORLD_RANK", "SLURM_PROCID"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture(scope="module", autouse=True)
def _short_collections():
    """A collection that walks the imported frameworks stops every thread for a third of a second,
    at any moment. So what earlier modules left is set aside."""
    gc.collect()
    gc.freeze()


@pytest.fixture
def no_collections():
    """For tests of `stats`. With the frameworks imported, a full collection takes as long as a
    short epoch, and counts towards whichever stage it falls in."""
    gc.disable()
    yield
    gc.enable()


@pytest.fixture
def put(tmp_path):
    """Writes bytes or text to a file of this name, and gives its path."""

    def write(name, content):
        write_files(tmp_path, {name: content.encode() if isinstance(content, str) else content})
        return tmp_path / name

    return write


@pytest.fixture(scope="session")
def gpt2():
    folder = os.environ.get("AIOLOADER_TEST_GPT2")
    if not folder:
        pytest.skip("AIOLOADER_TEST_GPT2 does not name a folder with GPT-2's tokenizer")
    transformers = pytest.importorskip("transformers", reason="transformers is not installed")
    return transformers.AutoTokenizer.from_pretrained(folder, local_files_only=True)
