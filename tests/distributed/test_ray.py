import importlib.util
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest


@pytest.mark.timeout(330)
@pytest.mark.parametrize("scenario", ["a_node_dies", "data_and_ranks"])
def test_on_a_real_cluster(scenario, tmp_path):
    if sys.platform != "linux" or not importlib.util.find_spec("ray"):
        pytest.skip("it needs Linux and the `ray` extra")
    from tests import isolated

    command = isolated.command("-m", "tests.distributed.scenarios", scenario, tmp_path)
    if command is None:
        pytest.skip("Ray is started only in a network namespace, and none can be made here")
    with tempfile.TemporaryDirectory() as short:  # a socket's path has at most 107 bytes
        result = subprocess.run(
            command,
            cwd=Path(__file__).parents[2],
            env=os.environ | {"RAY_TMPDIR": short},
            capture_output=True,
            text=True,
            timeout=300,
        )
    assert "passed" in result.stdout.splitlines(), result.stderr[-6000:]
