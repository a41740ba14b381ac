import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import aioloader as al
from tests.files import column, comparable, indexed, read, refused, samples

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
    assert read(put("a.json", " [ ] ")) == read(put("b.json", ""), allow_empty=True) == []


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
        if isinstance(expected, dict):
            assert read(path, array=False) == [expected]
            continue
        floats = {name for row in expected for name in row if type(row[name]) is float}
        assert read(path) == [
            {name: "NaN" if v is None and name in floats else v for name, v in row.items()}
            for row in expected
        ]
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


QUESTIONS = [{"question": f"q{n} ]}}"} for n in range(50)]


@pytest.mark.parametrize("indent", [None, 2])
def test_rows_under_a_key_need_field(indent, put):
    path = put("a.json", json.dumps(whole := {"v": 2, "data": QUESTIONS}, indent=indent))
    for options in ({}, {"columns": ["question"]}):
        refused(path, r'a\.json is one object.*field="data" for 50 .*array=False', **options)
    assert read(path, field="data") == QUESTIONS
    assert read(path, array=False) == read(path, field=[]) == [whole]
    refused(path, r"""no object with an array at field="rows".*\['data'\]""", field="rows")


def test_json_lines_and_a_file_for_each_sample_need_no_field(put):
    text = json.dumps(whole := {"data": QUESTIONS})
    assert read(put("a.jsonl", text)) == [whole]
    assert read(put("a.json", f"{text}\n{text}\n")) == [whole] * 2
    assert read([put("a.json", text), put("b.json", text)]) == [whole] * 2
    assert read(put("a.json", '{"id": 1, "tags": ["a", "b"]}')) == [{"id": 1, "tags": ["a", "b"]}]


@pytest.mark.parametrize(
    ("whole", "message"),
    [
        ({"hits": {"hits": QUESTIONS}}, r'field=\["hits", "hits"\]'),
        ({"columns": ["a"], "data": [[1], [2]]}, 'field="data"'),
        ({"a": {"0": 1, "1": 2}, "b": {"0": 3, "1": 4}}, 'orient="records"'),
        ({"a": [1, 2], "b": [3, 4]}, "by column"),
    ],
)
def test_no_table_passes_for_one_sample(whole, message, put):
    refused(put("a.json", json.dumps(whole)), message)


def test_field_finds_its_array_among_others_that_are_larger_than_a_record(put):
    rows = [{"n": n, "data": ['\\"[']} for n in range(12_000)]
    whole = {"data": rows[:9], "é": {"x": rows, "data": rows[::-1], "none": []}, "after": rows}
    text = json.dumps(whole, indent=0)
    path, options = put("a.json", "\ufeff" + text), {"max_record_bytes": 1000}
    assert read(path, field=["é", "data"], **options) == rows[::-1]
    assert read(path, field=["é", "none"], **options) == []
    assert read([path, path], field="data", **options) == rows[:9] * 2
    refused(put("a.json", text[:-1]), "truncated", field="data")
    refused(put("a.json", text + "\n" + text), "more follows the object", field="data")
    refused(put("a.json", '{\n"data": [\n1,\n2 3]}'), "item 1 on line 4", field="data")


def test_a_stream_resumes_within_a_field(put):
    path = put("a.json", json.dumps({"data": QUESTIONS, "after": [1]}))
    first, second = (al.load_stream(path, field="data").batch(20) for _ in range(2))
    next(iter(first))
    second.load_state_dict(first.state_dict())
    assert column(second, "question") == [row["question"] for row in QUESTIONS[20:]]


@pytest.mark.parametrize("name", ["x", "é", "value"])
@pytest.mark.parametrize("others", [0, 20])
def test_a_field_with_a_float_anywhere_is_float64_in_every_batch(name, others, put):
    def lines(values):
        rest = {f"n{n}": n for n in range(others)}
        return "\n".join(json.dumps({name: v, "in": {"y": v}, "n": 1, **rest}) for v in values)

    values = [1] * 100 + [None] * 50 + [1700000001.5] + [2] * 49
    dataset = al.load([put("a.jsonl", lines([3] * 50)), put("b.jsonl", lines(values))])
    for batch, part in zip(
        dataset.batch(50), np.float64([3] * 50 + values).reshape(5, 50), strict=True
    ):
        np.testing.assert_array_equal(batch[name], part, strict=True)
        np.testing.assert_array_equal(batch["in"]["y"], part, strict=True)
        assert batch["n"].dtype == np.int64


def test_streams_bare_numbers_and_absent_fields_keep_one_dtype_too(put):
    path = put("a.jsonl", '{"x": 1}\n{"x": 2.5}\n{"y": 0}\n{"x": null}\n')
    for load in (al.load, al.load_stream):
        found = [batch["x"] for batch in load(path, columns=["x"]).batch(1)]
        np.testing.assert_array_equal(found, [[1], [2.5], [np.nan], [np.nan]])
        assert {values.dtype for values in found} == {np.dtype("f8")}
    bare = al.load(put("a.json", json.dumps([1] * 99 + [0.5])))
    assert type(bare[0]["value"]) is float


def test_a_field_that_is_not_all_numbers_is_left_as_it_is(put):
    rows = [{"a": 1, "b": [1, 0.5]}, {"a": 0.5, "b": [2]}, {"a": "x"}, {"a": None}]
    assert repr(indexed(put("a.json", json.dumps(rows)))) == repr(rows)


def test_a_misspelt_field_is_an_error_however_large_the_file(put, monkeypatch):
    monkeypatch.setattr("aioloader.formats.records.dataset._BYTES_SEARCHED_FOR_NAMES", 1000)
    path = put("a.jsonl", f'{{"text": "{"x" * 1000}"}}\n' * 1500 + '{"label": 1}\n')
    assert al.load(path, columns=["label"])[-1] == {"label": 1}
    with pytest.raises(al.FormatError, match=r'has the field "lable". They have \[.label., .text'):
        len(al.load(path, columns=["lable"]))
