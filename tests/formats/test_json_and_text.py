import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import aioloader as al
from tests.files import comparable, indexed, read, refused, samples

ROWS = [
    {"a": None},
    {"a": 1, "late": "é\u2028"},
    {"a": [1, "x", 2.5, {"]": '\\"[,'}]},
    {"a": 10**30},
]
LINES = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in ROWS)
AS_SAVED = {
    "lines": LINES,
    "bom and crlf": "\ufeff" + LINES.replace("\n", "\r\n"),
    "cr": LINES.replace("\n", "\r"),
    "blank lines": "\n" + LINES.replace("\n", "\n \n\n").strip(),
    "array": json.dumps(ROWS),
    "indented array": "\ufeff\n" + json.dumps(ROWS, indent=2).replace("\n", "\r\n") + "\n\n",
    "an item a line": "[" + LINES.strip().replace("\n", ",\n") + "]",
    "indented objects": "\n".join(json.dumps(row, indent=2) for row in ROWS),
}


@pytest.mark.parametrize("how", AS_SAVED)
@pytest.mark.parametrize("name", ["data.json", "data.jsonl"])
def test_each_row_equals_json_loads(how, name, put):
    assert read(put(name, AS_SAVED[how])) == ROWS


def test_what_is_no_object_is_a_value(put):
    assert read(put("a.jsonl", "[1, 2]\n[3]\n")) == [{"value": [1, 2]}, {"value": [3]}]
    assert read(put("a.json", '[1, "]"]')) == [{"value": 1}, {"value": "]"}]
    assert read(put("a.jsonl", "[1, 2]\n")) == [{"value": [1, 2]}]
    assert read(put("a.json", "[1, 2]\n"), array=False) == [{"value": [1, 2]}]
    assert read(put("a.json", " [ ] ")) == read(put("b.json", "")) == []


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"a": 1}\n\n{"a": }\n{"a": 3}\n', "line 3: it is not valid JSON"),
        ('{"a": [1\n{"a": 2}\n', "line 1: it is not valid JSON"),
        ("[1,\n,2]", "item 1 on line 2: there is no value"),
        ("[1, 2,]", "item 2 .*after the last comma"),
        ("[1, 2} ", "don't match"),
        ("[\n1]\n[2]", "more follows the array"),
        ("[1 2]", "item 0 .*not valid JSON"),
        (b'{"a": "\xe9"}\n', "line 1: byte 0xe9 .*encoding="),
    ],
)
def test_damage_is_named_by_its_place(text, message, put):
    refused(put("bad.json", text), rf"bad\.json, .*{message}")


@pytest.mark.parametrize("form", ["{}\n", "[{}]"])
def test_nesting_has_an_adjustable_limit(form, put):
    def nested(depth):
        return put("deep.json", form.format('{"a":' + "[" * (depth - 1) + "]" * (depth - 1) + "}"))

    assert len(read(nested(100))) == len(read(nested(150), max_depth=150)) == 1
    for depth in (101, 1_000_000):
        refused(nested(depth), "max_depth=100")
    assert read(put("flat.json", form.format('{"a": "%s"}' % ("[" * 500)))) == [{"a": "[" * 500}]


def test_any_array_is_read_back(tmp_path):
    leaves = st.none() | st.integers() | st.text('a"\\[]{},\n', max_size=5)
    values = st.recursive(leaves, lambda inner: st.lists(inner, max_size=3), max_leaves=6)

    @given(st.lists(values, max_size=4), st.sampled_from([None, 1]), st.integers(0, 12))
    def check(items, indent, shift):
        # The first row ends near the end of the first read, so others straddle it.
        rows = [{"v": "x" * (256 * 1024 - 25 - shift)}, *({"v": item} for item in items)]
        (tmp_path / "a.json").write_text(json.dumps(rows, indent=indent))
        assert read(tmp_path / "a.json") == rows

    check()


def test_a_chosen_key_may_be_rare_but_not_absent(put):
    path = put("a.jsonl", '{"x": 1, "v": [1, 2], "y": 0}\n' * 20_000 + '{"v": [3, 4], "z": 2}\n')
    assert indexed(path, columns=["z"])[-2:] == [{"z": None}, {"z": 2}]
    refused(path, r'no column "w". It has \[.x., .v., .y., .z.\]', columns=["w"])
    dataset = al.load(path, features=["x", "v"], label="y")
    assert dataset.fields == ["features", "label"]
    assert comparable(dataset[-1]) == {"features": ["NaN", 3, 4], "label": None}
    assert dataset[0]["features"].dtype == np.float32
    refused(put("b.jsonl", '{"x": "a"}'), "line 1: the feature \"x\" holds 'a'", features=["x"])


def test_changing_a_sample_changes_no_later_one(serve):
    dataset = al.load(serve({"a.jsonl": b'{"a": [1]}\n'}).urls)
    dataset[0]["a"].append(2)
    assert dataset[0] == {"a": [1]}


def test_real_json_equals_the_standard_librarys(data):
    for path in [*(data / "csv").rglob("*.json"), data / "msgpack/msgpack-test-suite.json"]:
        expected = json.loads(path.read_bytes())
        assert read(path) == (expected if isinstance(expected, list) else [expected])
    for path in (data / "csv/jsonl").iterdir():
        assert read(path) == list(map(json.loads, path.read_bytes().splitlines()))
    assert len(al.load(data / "csv/jsonl/test.jsonl")) == 1319


def test_text_is_split_at_line_feeds_alone(put):
    path = put("a.txt", "\ufeffa\u2028b\u0085c\r\n\r\n d\re\x0c \nlast")
    assert [row["text"] for row in read(path)] == ["a\u2028b\u0085c", "", " d\re\x0c ", "last"]


def test_text_in_another_encoding_needs_its_name(put):
    for encoding in ("utf-16", "utf-16-le", "cp1252"):
        path = put("a.txt", "plain\r\ncafé\r\n".encode(encoding))
        refused(path, r"a\.txt, line \d: .*encoding=")
        assert read(path, encoding=encoding) == [{"text": "plain"}, {"text": "café"}]
    refused(put("a.txt", "ok\n€".encode()[:-1]), "line 2: it is cut short")


def test_shakespeare_has_every_line(data):
    lines = [row["text"] for row in samples(al.load(data / "text/input.txt"))]
    assert len(lines) == 40_000
    assert "\n".join([*lines, ""]).encode() == (data / "text/input.txt").read_bytes()
