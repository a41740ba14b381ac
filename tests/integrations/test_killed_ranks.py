import importlib.util
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import encode, picture, write_files

NEEDS = {
    "trainer": ["accelerate", "transformers"],
    "trainer, al.DataLoader": ["accelerate", "transformers"],
    "accelerate": ["accelerate"],
    "accelerate, by state": ["accelerate"],
    "lightning": ["lightning"],
    "lightning, stream": ["lightning"],
    "lightning, iterable": ["lightning"],
}


def on_two_ranks(*arguments):
    launcher = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--local-addr=127.0.0.1"]
    launcher += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0"]
    command = [sys.executable, *launcher, Path(__file__).with_name("fit.py"), *arguments]
    return subprocess.run(command, capture_output=True, text=True, timeout=140)


@pytest.mark.timeout(300)
@pytest.mark.parametrize("framework", NEEDS)
def test_two_ranks_killed_mid_epoch_and_resumed_end_with_the_unbroken_runs_weights(
    framework, torch, tmp_path, monkeypatch
):
    for module in ["torchvision", *NEEDS[framework]]:
        if importlib.util.find_spec(module) is None:
            pytest.skip(f"{module} is not installed")
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    files = {f"photos/{n:02}/photo.jpg": encode(picture(40, 50, n)) for n in range(21)}
    write_files(tmp_path, files)

    killed = on_two_ranks(framework, tmp_path, "unbroken", "killed")
    assert "SIGKILL" in killed.stderr, killed.stderr
    assert not list(tmp_path.glob("killed-*.pt"))
    resumed = on_two_ranks(framework, tmp_path, "resumed")
    assert resumed.returncode == 0, resumed.stderr
    for rank in range(2):
        runs = (torch.load(tmp_path / f"{run}-{rank}.pt") for run in ("resumed", "unbroken"))
        torch.testing.assert_close(*runs, rtol=0, atol=0)
