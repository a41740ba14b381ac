"""Whole columns against what the standard parsers give for each row, collated."""

import csv
import io
import json
import math
import random
import re

import numpy as np
import pytest

import aioloader as al
from aioloader.datasets.blocks.rows import Group, LoadedRows
from aioloader.runtime import fallbacks
from tests.files import need, parquet_bytes


def exactly(value):
    """With the types, the order of keys and the sign of zero."""
    if isinstance(value, np.ndarray):
        return value.dtype.name, value.shape, repr(value.tolist())
    if isinstance(value, dict):
        return [(key, exactly(part)) for key, part in value.items()]
    if isinstance(value, list):
        return list(map(exactly, value))
    return type(value).__name__, ascii(value)


def pieces_of(dataset):
    part = dataset._open_for_stream(map(dataset._open_file, dataset._locate_files()), None)
    assert part.columnar
    return list(dataset._with_partitions(part).pieces(None))


def all_columns(piece):
    return piece.rows.columns(np.arange(len(piece.numbers)), np.empty)


class Sliced:
    def __init__(self, columns, chosen):
        self._columns = {name: values[chosen] for name, values in columns.items()}

    def columns(self, rows, allocate):
        return self._columns


def outcome(make, *arguments):
    try:
        return exactly(make(*arguments))
    except ValueError:
        return "refused"


def assert_slices_collate_alike(columns, samples, chance):
    for size in (1, 2, 3, 7, len(samples)):
        start = chance.randrange(max(1, len(samples) - size + 1))
        chosen = slice(start, start + size)
        rows = LoadedRows([(Group(0, None, None), Sliced(columns, chosen))], [])
        assert outcome(rows.batch, np.empty) == outcome(al.default_collate, samples[chosen])


INTS = ["0", "-0", "7", "-12", str(2**53 + 1), str(2**63 - 1), str(-(2**63))]
FLOATS = ["0.1", "-0.0", "1E5", "5e-324", "1e999", "NaN", "-Infinity", "0." + "3" * 40]
TEXTS = ['""', '"é"', r'"\u00e9\n"', r'"\ud800"', r'"\ud83d\ude00"', '"2020-01-01"', '"}{["']
WRITTEN = [
    INTS,
    [*INTS, "null"],
    [*INTS, str(2**63), "19933688932870350000", str(-(10**30))],
    FLOATS,
    FLOATS[:4],
    ["true", "false"],
    ["true", "null", "3"],
    TEXTS,
    TEXTS[:3],
    [*TEXTS, "null"],
    ["null"],
    ["[]", "[1, 2.5]", '[[null], {"a": 1}]'],
    ['{"a": 1, "b": "x"}', '{"b": "y", "a": 2, "a": 3}'],
]
JSON_FILES = {
    "lines": lambda records: "".join(f"{record}\n" for record in records),
    "windows": lambda records: "\ufeff" + "\r\n".join(records),
    "spaced": lambda records: " \n\n".join(records),
    "joined": lambda records: "\n\ufeff".join(records),
    "array": lambda records: f"[{', '.join(records)}]",
}


@pytest.mark.parametrize("layout", JSON_FILES)
def test_json_columns_are_the_collated_values_of_json_loads(layout, put):
    for seed in range(40):
        chance = random.Random(seed)
        fields = dict(zip("zaé", chance.sample(WRITTEN, 3), strict=True))
        records = [
            "{" + ", ".join(f'"{n}": {chance.choice(texts)}' for n, texts in fields.items()) + "}"
            for _ in range(30)
        ]
        expected = list(map(json.loads, records))
        path = put(f"{seed}.jsonl", JSON_FILES[layout](records))
        for piece in pieces_of(al.load(path)):
            rows = np.arange(len(piece.numbers))
            samples = [expected[number] for number in piece.numbers]
            assert exactly(piece.rows.samples(rows)) == exactly(samples)
            for step in (1, 3):
                columns = piece.rows.columns(rows[::step], np.empty)
                assert_slices_collate_alike(columns, samples[::step], chance)


@pytest.mark.parametrize(
    "lines",
    [
        ['{"a": 1, "b": null}', '{"a": 1}'],
        ['{"a": 1}', '{"a": 1, "b": 2}'],
        ['{"a": "x"}', '{"a": 1}'],
        ["{}", "{}"],
        ['{"a": 1}', '{"a": 2}{"a": 3}'],
        ['{"a": 1}', '{"a": 2} {"a": 3}', '{"a": [{}', ", {}]}"],
        ['{"a": 1}', '{"a": 2} {"a": 3}', '{"a": {"b": {}', "}}"],
        ['{"a": 1}', '{"a": ' + "[" * 100 + "]" * 100 + "}"],
        ['{"a": 1}', '{"a": ' + "[" * 100 + "]" * 100 + ', "a": 2}'],
    ],
)
def test_json_records_that_are_unlike_or_faulty_give_no_columns(lines, put):
    [piece] = pieces_of(al.load(put("a.jsonl", "\n".join(lines) + "\n")))
    with pytest.raises((LookupError, TypeError, ValueError)):
        all_columns(piece)


FLAT = '{"n": 1, "x": 0.5, "ok": true, "text": "2026-01-01"}'
ODD = {
    "n": ["-0", str(2**63), "1.0", "1e2", "true", '"1"', "null", "01", "[1]"],
    "x": [
        "2",
        "-0",
        "-0.0",
        str(2**53 + 1),
        "1e400",
        "NaN",
        "Inf",
        "-NaN",
        "null",
        "1.",
        "0.1e-320",
    ],
    "ok": ["1", "null", '"true"'],
    "text": ["1", "null", r'"\ud800"', r'"\udc00"', r'"\ud83d\ude00\u0000"', '"\t"', r'"\x"'],
}


@pytest.mark.parametrize(
    "odd",
    [
        *(re.sub(rf'(?<="{n}": )[^,}}]+', lambda _, v=v: v, FLAT) for n in ODD for v in ODD[n]),
        '{"text": "a", "ok": false, "x": 2.5, "n": 7}',
        FLAT.replace('"n": 1', '"n": 1, "n": 2'),
        FLAT.replace('"n": 1, ', ""),
        FLAT.replace('"n": 1', '"n": 1, "m": 2'),
        FLAT + FLAT,
    ],
)
def test_arrow_reads_flat_lines_as_the_standard_parser_does_or_leaves_them_to_it(odd, put):
    need("pyarrow")
    path = put("a.jsonl", "\n".join([FLAT] * 200 + [odd, FLAT, ""]))
    [piece], rows = pieces_of(al.load(path)), np.arange(202)
    try:
        columns = piece.rows.columns(rows, np.empty)
    except (LookupError, TypeError, ValueError):
        assert '"x": 2' not in odd
        return
    expected = json.loads(odd)
    if type(x := expected["x"]) is int and x <= 2**53:
        expected["x"] = float(x)
    expected["x"] = float("nan") if x is None else expected["x"]
    found = {name: values[200] for name, values in columns.items()}
    found = {name: v.item() if isinstance(v, np.generic) else v for name, v in found.items()}
    assert repr(sorted(found.items())) == repr(sorted(expected.items()))


def test_json_columns_follow_the_rule_for_floats_and_the_projection(put):
    lines = [
        '{"x": 2, "in": {"y": null}, "n": 1, "v": [1, 2]}',
        '{"x": null, "in": {"y": 0.5}, "n": 2, "v": [3, 4]}',
        '{"x": 1.5, "in": {"y": 3}, "n": 3, "v": [5, 6]}',
    ]
    x, n = np.array([2, math.nan, 1.5]), np.array([1, 2, 3])
    whole = {"x": x, "in": {"y": np.array([math.nan, 0.5, 3])}, "n": n}
    features = np.array([[2, 1, 2], [math.nan, 3, 4], [1.5, 5, 6]], np.float32)
    path = put("a.jsonl", "\n".join(lines))
    sparse = put("b.jsonl", '{"x": 2, "k": "a"}\n{"n": 2}\n{"k": "c", "x": 1.5}\n')
    for source, options, expected in (
        (path, {}, whole | {"v": [[1, 2], [3, 4], [5, 6]]}),
        (path, {"features": ["x", "v"], "label": "n"}, {"features": features, "label": n}),
        (sparse, {"columns": ["k", "x"]}, {"k": ["a", None, "c"], "x": x}),
        (put("c.jsonl", "2\nnull\n1.5\n"), {}, {"value": x}),
    ):
        loader = al.load(source, **options).batch(3)
        assert exactly(list(loader)) == exactly([expected])
        assert not loader.stats().fallbacks


def test_columns_report_a_late_float_once(put, caplog):
    path = put("a.jsonl", f'{{"x": 1, "pad": "{"." * 999}"}}\n' * 600 + '{"x": 0.5, "pad": ""}\n')
    values = [x for piece in pieces_of(al.load(path)) for x in all_columns(piece)["x"]]
    assert values == [1] * 600 + [0.5]
    assert caplog.text.count("Pass floats=['x']") == 1


@pytest.mark.parametrize(
    "second",
    [{"a": 1, "b": 2}, {"b": 1}, {"a": "x"}, {"a": None}, {"a": 0.5}, {"a": True}, {"a": [1]}],
)
@pytest.mark.parametrize("first", [{"a": 1}, {"a": "x"}, {"a": 0.5}])
def test_a_batch_from_unlike_json_files_is_their_collated_samples(first, second, put):
    paths = [put(f"{n}.jsonl", json.dumps(row)) for n, row in enumerate([first, second])]
    dataset = al.load(paths)
    try:
        expected = al.default_collate(dataset)
    except ValueError:
        with pytest.raises(Exception, match=r"in sample .* but .* in sample"):
            list(dataset.batch(2))
    else:
        assert exactly(list(dataset.batch(2))) == exactly([expected])


def test_folders_give_json_samples_plain_ints(put, tmp_path):
    put("year=2020/a.jsonl", '{"n": 1}\n{"n": 2}\n')
    assert exactly(al.load(tmp_path)[1]) == exactly({"n": 2, "year": 2020})
    expected = {"n": np.array([1, 2]), "year": np.array([2020, 2020])}
    assert exactly(list(al.load(tmp_path).batch(2))) == exactly([expected])


def _cell(parse, blank):
    return lambda text: blank if text.strip() in ("", "NA") else parse(text.strip())


_NUMBERS = ["0.1", "-0.0", "3", "1e-320", "1.7e308", ".5", "5.", "nan", "-Inf", "infinity"]
CELLS = {
    "n": (INTS, _cell(int, None)),
    "gaps": ([*INTS, "", " 5 ", " "], _cell(int, None)),
    "x": ([*_NUMBERS, "0." + "3" * 40], _cell(float, math.nan)),
    "y": ([*_NUMBERS, "", "2.5 "], _cell(float, math.nan)),
    "flag": (["true", "False", "TRUE", ""], _cell(lambda text: text.lower() == "true", None)),
    "text": (["007", "", 'a "b"', "c,d", "e\nf", "é", " g "], str),
}


@pytest.fixture
def slow_rows():
    need("pyarrow")
    counts = []
    token = fallbacks.counter.set(lambda path, count: counts.append(count))
    yield counts
    fallbacks.counter.reset(token)


@pytest.mark.parametrize("seed", range(4))
def test_streamed_csv_columns_are_the_collated_cells_of_the_standard_reader(seed, put, slow_rows):
    chance, missing = random.Random(seed), ["NA"] * (seed % 2)
    texts = {name: cells + missing * (name != "text") for name, (cells, _) in CELLS.items()}
    rows = [list(map(chance.choice, texts.values())) for _ in range(1000 + 1000 * seed)]
    file = io.StringIO(newline="")
    quoting = csv.QUOTE_ALL if seed > 1 else csv.QUOTE_MINIMAL
    csv.writer(file, quoting=quoting).writerows([list(CELLS), *rows])
    expected = [
        {name: CELLS[name][1](cell) for name, cell in row.items()}
        for row in csv.DictReader(io.StringIO(file.getvalue(), newline=""))
    ]
    pieces = pieces_of(al.load(put("a.csv", file.getvalue()), missing=missing))
    assert pieces[-1].numbers.stop == len(rows)
    for piece in pieces:
        samples = [expected[number] for number in piece.numbers]
        assert_slices_collate_alike(all_columns(piece), samples, chance)
    assert not slow_rows


@pytest.mark.parametrize("later", [100, 5000])
def test_a_late_cell_that_arrow_would_convert_still_fails_its_row(later, put, slow_rows):
    start = f"1,0.5,true,{'.' * 999}\n" * 600
    for number, row in enumerate(
        ["007,1,true", "+7,1,true", "0x1F,1,true", f"1,{2**60},true", "1,1e999,true", "1,1,1"]
    ):
        text = f"n,x,flag,pad\n{start}{row},a\n" + "2,1.5,false,b\n" * later
        piece = pieces_of(al.load(put(f"{number}.csv", text)))[-1]
        with pytest.raises(LookupError):
            all_columns(piece)
        failed, after = piece.rows.samples(np.array([600, 601]) - piece.numbers.start)
        assert "row 601 on line 602" in str(failed)
        assert "began as" in str(failed)
        assert after == {"n": 2, "x": 1.5, "flag": False, "pad": "b"}
        assert slow_rows.pop() == len(piece.numbers)


def test_declared_csv_types_take_signs_and_zeros(put):
    path = put("a.csv", "n,x,flag\n" + "007,+01.5,1\n+7,2,false\n" * 1000)
    [piece] = pieces_of(al.load(path, types={"n": int, "x": float, "flag": bool}))
    expected = {"n": [7, 7], "x": [1.5, 2], "flag": [True, False]}
    assert exactly(all_columns(piece)) == exactly(
        {n: np.array(v * 1000) for n, v in expected.items()}
    )


def test_repeated_parquet_strings_keep_their_nulls_and_order(put):
    chance = random.Random(0)
    words = [chance.choice(["a", "", "é", None]) for _ in range(500)]
    [piece] = pieces_of(al.load(put("a.parquet", parquet_bytes({"word": words}))))
    for rows in np.arange(500), np.arange(7, 400), np.arange(1, 500, 3), np.arange(2):
        assert piece.rows.columns(rows, np.empty) == {"word": [words[row] for row in rows]}
