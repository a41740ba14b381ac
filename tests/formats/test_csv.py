import csv
import io
import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import aioloader as al
from aioloader.formats.shared import arrow
from tests.files import arrow_rows, column, comparable, indexed, need, read, refused, streamed

CLEAN = 'name,qty,price,ok\nZoë,1,2.5,true\n"a, b",,10.25,false\nc,-3,1000.5,true\n'
ROWS = [
    {"name": "Zoë", "qty": 1, "price": 2.5, "ok": True},
    {"name": "a, b", "qty": None, "price": 10.25, "ok": False},
    {"name": "c", "qty": -3, "price": 1000.5, "ok": True},
]
SEMICOLONS = "name;qty;price;ok\nZoë;1;2,5;true\na, b;;10,25;false\nc;-3;1000,5;true\n"
AS_SAVED = {
    "clean": CLEAN,
    "bom and crlf": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no last newline": CLEAN.strip(),
    "blank rows": "\n" + CLEAN.replace("\n", "\n\n,,,\n  \n") + '"","","",""\n',
    "title": "Stock list\n" + CLEAN,
    "padded title": "Stock list,,,\nMarch,2026,,\n,,,\n" + CLEAN,
    "title of like width": "Stock, by item, March, draft\n\n" + CLEAN,
    "excel's sep line": "sep=;\n" + SEMICOLONS,
    "decimal commas": SEMICOLONS,
    "decimal commas and groups": SEMICOLONS.replace("1000,5", "1.000,5"),
    "spaced groups": SEMICOLONS.replace("1000,5", "1\u202f000,5"),
    "tabs": SEMICOLONS.replace(";", "\t"),
    "groups": CLEAN.replace("1000.5", '"1,000.5"'),
    "spaces in names": CLEAN.replace("name,qty,", " name ,qty  ,"),
    "spaces after commas": CLEAN.replace(",", ", ").replace("a,  b", "a, b"),
    "trailing commas": CLEAN.replace("\n", ",\n"),
}


@pytest.mark.parametrize("how", AS_SAVED)
def test_a_file_as_people_save_it_equals_the_clean_one(how, put):
    found = read(put("stock.csv", AS_SAVED[how]))
    assert found == ROWS
    assert list(map(type, found[0].values())) == [str, int, float, bool]


@pytest.mark.parametrize(
    ("text", "message", "option", "expected"),
    [
        (
            "a;b\n1,234;x\n",
            r'row 1 on line 2: column "a" holds "1,234".*decimal=',
            {"decimal": ","},
            1.234,
        ),
        ("a;b\n1,234;x\n", "decimal=", {"decimal": "."}, 1234),
        ("a;b\n1.234;0,5\n", 'holds "1.234".*decimal=', {"decimal": ","}, 1234),
        ('a,b\n"1,5",x\n', "types=", {"types": {"a": str}}, "1,5"),
        (
            "1.5,2\n3.5,4\n",
            "line 1: the header seems to be data.*header=",
            {"header": ["a", "b"]},
            1.5,
        ),
        ("a\n1,5\n2,5\n", "delimiter=", {"delimiter": ";"}, 1.5),
        ("a;b,c\nx;y,z\n", "delimiter=", {"delimiter": ";"}, "x"),
        ("a,b\n1,2\nTotal,2\n\n", "line 3: .*footer=True", {"footer": True}, 1),
        ("a,b\nTotal,2\n", "footer=False", {"footer": False}, "Total"),
        (
            "x,y\nmm,g\n1,2\n3,4\n",
            "line 2: .*header=1.*names=",
            {"header": 1, "names": ["a", "b"]},
            1,
        ),
        ("a;b\n1.200;x\n950;y\n", "decimal=", {"decimal": ","}, 1200),
        ("a\tb\n1,10\tx\n2\ty\n", "types=", {"types": str}, "1,10"),
        (
            "x.jpg,cat\ny.JPG,dog\n",
            'line 1: .*"y.JPG" on line 2.*header=',
            {"header": ["a", "b"]},
            "x.jpg",
        ),
        (
            "fine,pos\nbad,neg\ngood,pos\n",
            '"pos" on line 3.*header=False',
            {"header": ["a", "b"]},
            "fine",
        ),
        ("cat\ndog\ncat\n", "header=False", {"header": ["a"]}, "cat"),
        ("0,1\n1,0\n0,0\n", "header=False", {"header": ["a", "b"]}, 0),
        ("http://h/1,x\nhttps://h/b,y\n", "header=", {"header": ["a", "b"]}, "http://h/1"),
        ("LJ001-0001|Hi\nLJ001-0002|Bye\n", "header=", {"header": ["a", "b"]}, "LJ001-0001"),
        ("a,b\nx,y\na,z\n", "header=0 if it is the header", {"header": 0}, "x"),
        ("a,b\nx,y\na,z\n", "header=0 if it is the header", {"header": True}, "x"),
        ('a,b\n"87,500",x\n', "decimal=", {"decimal": "."}, 87500),
        ("a;b\n10.100.100.200;0,5\n", "types=", {"types": {"a": str}}, "10.100.100.200"),
        ("x.jpg,0\ny.jpg,1\n", "header=False", {"header": ["a", "b"]}, "x.jpg"),
        ("a,\nhello,pos\nbye,neg\n", "a title or the header.*header=0", {"header": 0}, "hello"),
        ("a\nx; y\nz; w\n", "delimiter=", {"delimiter": ","}, "x; y"),
        ("By:,Bob,\nx,y,a\nb,c,1\nd,e,2\nf,g,3\n", "line 2: .*header=1", {"header": 1}, 1),
        ("x,x\n1,2\n", 'has "x" twice.*names=', {"names": ["a", "b"]}, 1),
        ("one,two,three\nb,a\n1,2\n", "header=", {"header": 1}, 2),
        (
            'a\tb\n"x\ty\nz\tw\n',
            "row 1 on line 2: a quote.*quotechar=None",
            {"quotechar": None},
            '"x',
        ),
        ('a\tb\n"x\ty\n"z\tw\n', "line 2: a quote.*quotechar=None", {"quotechar": None}, '"x'),
        ('"b\ta\nx\ty\n', "line 1: .*quotechar=None", {"quotechar": None}, "y"),
        (
            "a,b\né,1\n".encode("cp1252"),
            "line 2: byte 0xe9.*encoding=",
            {"encoding": "cp1252"},
            "é",
        ),
        ("a,b\né,1\n".encode("utf-16"), "encoding=", {"encoding": "utf-16"}, "é"),
    ],
)
def test_a_doubt_names_its_cause_and_the_option_that_settles_it(
    text, message, option, expected, put
):
    path = put("data.csv", text)
    refused(path, message)
    assert read(path, **option)[0]["a"] == expected


@pytest.mark.parametrize(
    "cells",
    [
        ["null", "NA", "None", "nan"],
        ["001", "02139"],
        ["12345678901234567890", "1"],
        [str(2**63)],
        ["9007199254740993", "0.5"],
        ["+4915112345678"],
        ["192.168.100.200"],
        ["1", "true"],
        ["1_000", "١٢"],
        ["1e999"],
        ["9e308"],
        ["1e-399"],
        ["2026-01-02"],
        [" padded "],
    ],
)
def test_what_a_number_would_alter_stays_text(cells, put):
    path = put("data.csv", "a,b\n" + "".join(f"{cell},1\n" for cell in cells) * 1500)
    assert [row["a"] for row in read(path)] == cells * 1500


@pytest.mark.parametrize(
    "text",
    [
        "text,label,,\na,pos,,\nb,neg,,\nc,pos,,check\nd,neg,,\n",
        "name,v\r\r\nx,NA\r\r\ny,2\r\r\nz,4\r\r\n",
        "genres\nAction|Comedy\nDrama|War\n",
        "day,ret,vol\nMon,-,-\nTue,1.5,2\nWed,2.5,3\nThu,1,1\n",
        "country,2019,2020\nx,1,2\ny,3,4\n",
        "text,label\ngood,pos\nbad,neg\nfine,pos\n",
        "word,count\nthe,9\nword,4\n",
        "0,1,2\n0,1,0\n1,1,2\n",
        ",0\n0,1\n1,0\n",
        "file.name,q1\na.jpg,q2\nb.jpg,q3\n",
        "0,1\n5,6\n7,8\n",
        "id,0,1,2\nx,5,6,7\n",
        "a,b,c,d\n1,,,\n2,,,\n3,x,y,z\n",
    ],
)
def test_an_odd_but_plain_table_has_its_first_line_as_header_and_loses_no_row(text, put):
    header, *rows = (row for row in csv.reader(text.split()) if row)
    found = read(put("data.csv", text), types=str)
    assert [list(row.values()) for row in found] == rows
    assert next(iter(found[0])) == (header[0] or "column_0")


def test_a_stream_finds_its_types_in_the_first_rows_that_show_them(put):
    rows = "1,0.5," + "x" * 300_000 + ",\n2,1.5,y,7\n"
    found = read(
        [put("a.csv", "id,score,text,late\n"), put("b.csv", "id,score,text,late\n" + rows)]
    )
    assert [(row["id"], row["score"], row["late"]) for row in found] == [
        (1, 0.5, None),
        (2, 1.5, 7),
    ]


def test_numbers_keep_every_digit_in_batches(put):
    path = put("data.csv", f"id,x\n{2**63 - 1},1700000000.123456\n{-(2**63)},-1e-300\n")
    [batch] = al.load(path).batch(2)
    assert comparable(batch) == {"id": [2**63 - 1, -(2**63)], "x": [1700000000.123456, -1e-300]}


@pytest.mark.parametrize(("late", "kind"), [("9a", str), ("2.5", float)])
def test_a_late_value_widens_the_column_or_fails_the_stream_by_row(late, kind, put):
    cells = [*map(str, range(50_000)), late]
    path = put("sales.csv", "qty,shop\n" + "".join(f"{cell},here\n" for cell in cells))
    assert column(al.load(path).batch(4096), "qty") == list(map(kind, cells))
    with pytest.raises(al.FormatError, match=f'row 50001 .*"qty" began as int but holds "{late}"'):
        streamed(path)
    assert streamed(path, types={"qty": kind})[-1]["qty"] == kind(late)
    with pytest.raises(al.FormatError, match=r"sales\.csv, row 50001 .*types="):
        al.load(path, types={"qty": int})[-1]


def test_types_hold_across_files_whose_columns_are_matched_by_name(put):
    paths = [put("a.csv", "id,X,z\n1,2,\n"), put("b.csv", "z;x;ID\n5;2,5;007\n")]
    assert indexed(paths) == [{"id": "1", "X": 2.0, "z": None}, {"id": "007", "X": 2.5, "z": 5}]
    refused([paths[0], put("c.csv", "id,y,z\n1,2,3\n")], r'c\.csv has no column "X"')
    refused([paths[0], put("c.csv", "id,x,y,z\n1,2,3,4\n")], r"c\.csv .*columns=")


def test_len_counts_records_with_newlines_quotes_and_a_large_field(put):
    rows = [[str(n), f'line one\r\n"two", {n}\n' * 3] for n in range(40_000)]
    rows[777][1] = 'x"\n' * 70_000
    csv.writer(text := io.StringIO()).writerows([["n", "note"], *rows])
    dataset = al.load(put("notes.csv", text.getvalue()), types=str)
    assert len(dataset) == 40_000
    assert column(dataset.batch(4096), "note") == [note for _, note in rows]
    assert csv.field_size_limit() == 131072


def test_a_bad_row_fails_alone_whether_batches_are_gathered_or_not(put):
    path = put("data.csv", "n,x\n0,a\n1\n2,b,extra\n3,c\n")
    refused(path, "row 2 on line 3: it has 1 cells, where the header has 2")
    for options in ({}, {"timeout": 60}):
        loader = al.load(path).batch(4, on_error="skip", **options)
        assert column(loader) == [0, 3]
        assert [failure.index for failure in loader.failures] == [1, 2]
    replaced = [
        column(al.load(path).batch(4, on_error="replace", **o)) for o in ({}, {"timeout": 9})
    ]
    assert replaced[0] == replaced[1]
    assert len(replaced[0]) == 4


def test_a_second_header_is_not_taken_for_data(put):
    for text in (CLEAN, "\ufeff" + CLEAN):
        refused(put("joined.csv", text * 2), "line 5: it repeats the header")


def test_columns_features_and_label_match_names_loosely(put):
    path = put("data.csv", " Sepal Length ,WIDTH,ok,Kind\n1.5,2,true,a\n,3,false,b\n")
    assert read(path, columns=["kind", "width"])[0] == {"kind": "a", "width": 2}
    assert read(path, columns=["kind"], label="ok")[0] == {"label": True, "kind": "a"}
    for options in ({"features": ["sepal_length", "width", "ok"]}, {}):
        [batch] = al.load(path, label="kind", **options).batch(2)
        assert comparable(batch) == {"features": [[1.5, 2, 1], ["NaN", 3, 0]], "label": ["a", "b"]}
        assert batch["features"].dtype == np.float32
    refused(path, r'no column "height". It has \[.Sepal Length., ', columns=["height"])
    refused(path, 'row 1 on line 2: column "Kind" must be float but holds "a"', features=["kind"])


def test_words_for_no_value_and_declared_types(put):
    path = put("data.csv", "a,b,c\n" + "007,NA,-999\n8,1.5,NA\n" * 1000)
    found = read(path, types={"A": int}, missing=["NA", "-999"])
    assert found[:2] == [{"a": 7, "b": "NaN", "c": None}, {"a": 8, "b": 1.5, "c": None}]


def test_a_transform_runs_on_gathered_features(put):
    dataset = al.load(put("data.csv", "x,y\n2,0\n4,1\n"), label="y")
    [batch] = dataset.transform(al.Normalize([2.0], [2.0])).batch(2)
    assert comparable(batch) == {"features": [[0.0], [1.0]], "label": [0, 1]}


TEXT = st.text('ab1 ,;"\n\r\té', max_size=5)


def test_any_table_that_the_standard_writer_makes_is_read_back(tmp_path):
    @given(st.lists(st.tuples(TEXT, TEXT), min_size=1, max_size=6), st.sampled_from(",;\t"))
    def check(rows, delimiter):
        rows = [("k", *row) for row in rows] * 400
        with open(tmp_path / "t.csv", "w", newline="", encoding="utf-8") as file:
            csv.writer(file, delimiter=delimiter).writerows([("x", "y", "z"), *rows])
        batches = list(al.load(tmp_path / "t.csv", types=str, quotechar='"').batch(4096))
        assert list(zip(*(column(batches, name) for name in "xyz"), strict=True)) == rows

    check()


def test_any_text_splits_as_the_strict_standard_reader_splits_it(tmp_path):
    @given(st.lists(st.sampled_from(["a", '"', ",", "\n", "\r\n", "a,b\n", '","']), max_size=14))
    def check(pieces):
        (path := tmp_path / "t.csv").write_bytes((text := "".join(pieces)).encode())
        options = {"header": ["x", "y"], "delimiter": ",", "types": str, "allow_empty": True}
        try:
            rows = list(csv.reader(io.StringIO(text, newline=""), strict=True))
        except csv.Error:
            return refused(path, "line", **options)
        rows = [row for row in rows if any(row)]
        if '""' not in text and all(len(row) == 2 for row in rows):
            assert [list(row.values()) for row in read(path, **options)] == rows
        return None

    check()


def test_arrow_changes_no_result(tmp_path, monkeypatch):
    need("pyarrow")
    words = [
        "",
        "0",
        "-7",
        " 5 ",
        "1.5",
        "5.",
        ".5",
        "1e3",
        "nan",
        "-inf",
        "True",
        "FALSE",
        "NA",
        "07",
    ]

    @given(
        st.lists(st.sampled_from([*words, str(2**62), "x\0", '""']), min_size=1, max_size=3),
        st.booleans(),
    )
    def check(late, with_missing):
        cells = late[:1] * 3000 + late
        (path := tmp_path / "t.csv").write_text("a,b\n" + "".join(f"{cell},k\n" for cell in cells))
        results = []
        for fewest in (0, 2**29):
            monkeypatch.setattr(arrow, "_FEWEST_BYTES", fewest)
            [batch] = al.load(path, missing=["NA"] * with_missing).batch(4096)
            results.append([repr(value) for value in batch["a"][-4:]])
        assert results[0] == results[1]

    check()


def test_the_spectrum_reads_as_its_json(data):
    paths = sorted((data / "csv/spectrum/csvs").iterdir())
    assert len(paths) == 11
    for path in paths:
        expected = json.loads((data / f"csv/spectrum/json/{path.stem}.json").read_bytes())
        assert read(path, types=str) == expected


@pytest.mark.parametrize(
    ("name", "length"), [("titanic", 891), ("iris", 150), ("penguins", 344), ("taxis", 6433)]
)
def test_real_tables_agree_with_arrows_own_reader(name, length, data):
    pa, path = need("pyarrow.csv"), data / f"csv/real/{name}.csv"
    options = pa.ConvertOptions(column_types={"pickup": "string", "dropoff": "string"})
    expected = arrow_rows(pa.read_csv(path, convert_options=options))
    assert len(expected) == length
    assert read(path) == expected
    for shuffle in (False, True):
        gathered = al.load(path).batch(100, shuffle=shuffle)
        by_sample = al.load(path).batch(100, shuffle=shuffle, collate_fn=al.default_collate)
        assert repr(list(gathered)) == repr(list(by_sample))


SAID = ["Plain one.", '"Come here, he called.', "Third line.", 'and so she left."', "Fifth."]


@pytest.mark.parametrize(("delimiter", "end"), [("\t", "\n"), ("\t", "\r\n"), ("|", "\r")])
def test_stray_quotes_never_swallow_the_rows_between_them(delimiter, end, put):
    rows = [("path", "said", "votes"), *((f"c{n}.mp3", said, "2") for n, said in enumerate(SAID))]
    path = put("clips.csv", "".join(delimiter.join(row) + end for row in rows))
    refused(path, "row 2 on line 3 through line 5: .*quotechar=None")
    assert [row["said"] for row in read(path, quotechar=None)] == SAID
    assert len(read(path, quotechar='"')) == 3


@pytest.mark.parametrize(
    ("delimiter", "cell"),
    [("\t", "one\ntwo"), ("\t", "def f():\n\tx = 1\nf()"), (",", "Dear Bob\nthanks, bye")],
)
def test_a_true_cell_of_several_lines_loads(delimiter, cell, put):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter).writerows([("n", "note"), (1, cell), (2, "x")])
    assert read(put("a.csv", text.getvalue())) == [{"n": 1, "note": cell}, {"n": 2, "note": "x"}]


def test_two_groups_of_thousands_can_be_read_in_only_one_way(put):
    found = read(put("a.csv", 'people,area\n"1,204,350","87,500"\n"87,500",12\n'))
    assert found == [{"people": 1204350, "area": 87500}, {"people": 87500, "area": 12}]
    assert read(put("a.csv", "people;rate\n1.204.350;0,5\n")) == [{"people": 1204350, "rate": 0.5}]


@pytest.mark.parametrize("copies", [1, 2000])
def test_a_gap_among_floats_is_nan_in_an_array(copies, put):
    path = put("a.csv", "x,n\n" + "1.5,1\n2,1\n,1\n4,1\n" * copies)
    for data in (al.load(path), al.load_stream(path)):
        batches = iter(data.batch(2))
        for expected in ([1.5, 2], [np.nan, 4]):
            np.testing.assert_array_equal(next(batches)["x"], np.float64(expected), strict=True)


def test_a_word_above_files_shows_a_header_though_another_name_recurs(put):
    path = put("a.csv", "file,word\na.wav,yes\nb.wav,word\n")
    assert [row["word"] for row in al.load(path)] == ["yes", "word"]
