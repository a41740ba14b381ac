import importlib.util
import json
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

from tests.support import encode, picture, write_files


def aioloader(*arguments):
    command = Path(sysconfig.get_path("scripts"), "aioloader")
    return subprocess.run([command, *map(str, arguments)], capture_output=True, text=True)


def test_with_no_source_it_profiles_photos_of_its_own():
    result = aioloader("profile")
    assert result.returncode == 0
    assert result.stdout.startswith("512 samples in 8 batches")
    assert "\nbottleneck: " in result.stdout
    assert "8/8" in result.stderr


def test_json_is_all_that_goes_to_stdout_and_bad_files_are_counted(tmp_path):
    files = {f"a/{n}.jpg": encode(picture(40, 50, n)) for n in range(5)} | {"b/bad.jpg": b"?"}
    result = aioloader("profile", write_files(tmp_path, files), "--json", "--batch-size", 6)
    figures = json.loads(result.stdout)
    assert (figures["samples"], figures["batches"], figures["failures"]) == (5, 1, 1)
    assert figures["stages"]["decode"]["items"] == 6
    assert "bad.jpg" in result.stderr


def test_a_bad_source_is_one_line_and_a_failing_status(tmp_path):
    result = aioloader("profile", tmp_path / "nowhere")
    assert result.returncode == 1
    assert result.stderr == f"aioloader: can't read {tmp_path}/nowhere: No such file or directory\n"


@pytest.fixture
def photos(tmp_path, monkeypatch):
    monkeypatch.delenv("AIOLOADER_NATIVE", raising=False)
    return write_files(tmp_path, {"a/0.jpg": encode(picture(40, 50))})


def test_it_says_that_it_used_the_native_path(photos):
    if not importlib.util.find_spec("aioloader.codecs._native"):
        pytest.skip("the extension was not built")
    assert aioloader("profile", photos).stdout.endswith("\nimage path: native\n")


def test_it_names_the_variable_that_turned_the_native_path_off(photos, monkeypatch):
    monkeypatch.setenv("AIOLOADER_NATIVE", "0")
    figures = json.loads(aioloader("profile", photos, "--json").stdout)
    assert figures["image_path"] == "python"
    assert "AIOLOADER_NATIVE=0" in figures["image_path_advice"]


def test_without_the_extension_it_says_what_to_install(photos):
    program = (
        "import runpy, sys; sys.modules['aioloader.codecs._native'] = None;"
        "runpy.run_module('aioloader', run_name='__main__')"
    )
    output = subprocess.check_output([sys.executable, "-c", program, "profile", photos], text=True)
    last = output.splitlines()[-1]
    assert last.startswith("image path: python. ")
    assert "libjpeg-dev" in last
