import json

import pytest

from aioloader.cli.main import main
from tests.files import WRITERS, numbered, tar_bytes
from tests.support import encode, picture


@pytest.fixture
def run(capsys):
    return lambda *arguments: (main(list(map(str, arguments))), *capsys.readouterr())


def test_it_shows_the_format_length_fields_and_first_rows(run, put):
    path = put("a.csv", 'n;\x1b[2Jname\n1,5;"two\nlines"\n2;b\n3;c\n')
    assert run("inspect", path, "--rows", 2)[:2] == (
        0,
        "format: csv (CsvDataset)\nlength: 3\nfields:\n  n: float64\n  \\x1b[2Jname: str\n"
        "first rows:\n  0: n=1.5, \\x1b[2Jname='two\\nlines'\n  1: n=2.0, \\x1b[2Jname='b'\n",
    )
    chosen = json.loads(run("inspect", path, "--json", "-o", 'columns=["n"]', "-o", "types=str")[1])
    assert chosen["fields"] == {"n": "str"}


def test_check_lists_every_sample_that_fails(run, put):
    members = [(f"{n}.jpg", encode(picture(8, 8)) if n % 99 else b"?") for n in range(1, 200)]
    path = put("a.tar", tar_bytes(members))
    assert run("inspect", path)[0] == 0
    status, out, err = run("inspect", path, "--check")
    assert (status, err) == (1, "aioloader: 2 of 199 samples failed\n")
    assert 'key "198"): the file is truncated, or not an image' in out
    failures = json.loads(run("inspect", path, "--check", "--json")[1])["failures"]
    assert [failure["index"] for failure in failures] == [98, 197]


def test_check_finds_damage_in_the_last_rows_of_a_jpeg(run, put):
    file = encode(picture(400, 300))
    path = put("a.tar", tar_bytes([("0.jpg", file), ("1.jpg", file[:-300] + b"\xff\xd9")]))
    status, out, err = run("inspect", path, "--check")
    assert (status, err) == (1, "aioloader: 1 of 2 samples failed\n")
    assert "the JPEG is truncated or damaged" in out


def test_a_bad_option_or_file_is_one_line(run, put):
    path = put("a.json", "[1, 2")
    assert run("inspect", path, "-o", "x=1") == (
        1,
        "",
        "aioloader: JsonDataset has no option 'x'\n",
    )
    status, _, err = run("inspect", path)
    assert (status, err.count("\n"), "truncated" in err) == (1, 1, True)


@pytest.mark.parametrize("ending", WRITERS)
def test_every_format_can_be_inspected_and_profiled(ending, run, put):
    path = put(f"a.{ending}", numbered(ending, range(70)))
    status, out, _ = run("inspect", path, "--check")
    assert (status, "length: 70\n" in out, "all 70 samples were read" in out) == (0, True, True)
    assert json.loads(run("profile", path, "--json")[1])["samples"] == 70


def test_profile_crops_images_and_lists_what_is_ragged(run, put):
    photos = put("a.tar", tar_bytes((f"{n}.jpg", encode(picture(20 + n, 30))) for n in range(5)))
    _, out, err = run("profile", photos, "--json")
    assert (json.loads(out)["stages"]["decode"]["items"], "as lists" in err) == (5, False)
    _, out, err = run("profile", put("a.jsonl", '{"a": 1}\n{"b": 2}\n'), "--json")
    assert (json.loads(out)["samples"], "as lists" in err) == (2, True)
