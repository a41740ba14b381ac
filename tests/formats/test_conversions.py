"""`classes=`, `categories=`, `fill=` and `dates=`."""

import datetime
import json

import numpy as np
import pytest

import aioloader as al
from tests.formats.test_manifests import ENDINGS, failures, table
from tests.servers import noise
from tests.support import assert_same, write_files

ROWS = [
    {"age": 30, "port": "S", "fare": 7.5, "day": "2024-01-31", "fate": "lost"},
    {"age": None, "port": "C", "fare": None, "day": "2024-02-01 12:30:00", "fate": "saved"},
    {"age": 4, "port": None, "fare": 2.0, "day": None, "fate": "lost"},
]
DAYS = np.array(["2024-01-31", "2024-02-01T12:30", "NaT"], "datetime64[us]")


def only_batch(data, size=3):
    """It must come whole, and be the same as when it is made of samples."""
    loader = data.batch(size)
    [batch] = loader
    assert "whole batches" not in loader.stats().fallbacks
    by_samples = data.transform(dict) if isinstance(data, al.Dataset) else data.map(dict)
    [other] = by_samples.batch(size)
    assert_same(batch, other)
    return batch


@pytest.mark.parametrize("ending", ENDINGS)
def test_classes_and_categories_become_numbers(ending, put):
    source = put(f"t.{ending}", table(ROWS, ending))
    options = {"label": "fate", "fill": -1, "dates": ["day"]}
    dataset = al.load(source, classes="auto", categories=["port"], **options)
    assert (dataset.classes, dataset.categories) == (["lost", "saved"], {"port": ["C", "S"]})
    assert dataset.fields == ["features", "label", "day"]
    known = {"classes": dataset.classes, "categories": dataset.categories}
    again = al.from_json(al.to_json(dataset))
    for data in (dataset, again, al.load_stream(source, **known, **options)):
        batch = only_batch(data)
        expected = np.float32([[30, 1, 7.5], [-1, 0, -1], [4, np.nan, 2]])
        np.testing.assert_array_equal(batch["features"], expected, strict=True)
        np.testing.assert_array_equal(batch["label"], np.int64([0, 1, 0]), strict=True)
        np.testing.assert_array_equal(batch["day"], DAYS, strict=True)


@pytest.mark.parametrize("ending", ENDINGS)
def test_fill_keeps_each_column_of_one_type(ending, put):
    source = put(f"t.{ending}", table(ROWS, ending))
    batch = only_batch(al.load(source, fill=0))
    np.testing.assert_array_equal(batch["age"], np.int64([30, 0, 4]), strict=True)
    assert (batch["fare"].tolist(), batch["port"][2] or None) == ([7.5, 0, 2], None)
    dataset = al.load(source, fill={"Age": 0.5, "port": "?"}, categories=["port"])
    batch = only_batch(dataset)
    assert (batch["Age"].tolist(), batch["port"].tolist()) == ([30, 0.5, 4], [2, 1, 0])
    assert (type(dataset[0]["Age"]), dataset.categories) == (float, {"port": ["?", "C", "S"]})
    with pytest.raises(al.FormatError, match='doesn\'t suit the column "age"'):
        len(al.load(source, fill={"age": "none"}))


def test_one_filler_for_all_makes_up_no_label(put):
    source = put("t.csv", "x,y\n,1\n2,\n")
    assert [row["label"] for row in al.load(source, label="y", fill=0)] == [1, None]


@pytest.mark.parametrize("ending", ENDINGS)
def test_a_value_that_is_not_listed_fails_its_sample(ending, put):
    source = put(f"t.{ending}", table(ROWS, ending))
    good, errors = failures(al.load(source, features=["age"], label="fate", classes=["lost"]))
    assert (good, list(errors)) == (2, [1])
    assert errors[1].count(f"t.{ending}") == 1
    assert "'saved' is not among the classes ['lost']" in errors[1]


def test_classes_come_from_all_files_and_from_folders(tmp_path):
    write_files(tmp_path, {"pet=dog/a.csv": b"x,label\n1,b\n", "pet=cat/a.csv": b"x,label\n2,a\n"})
    assert al.load(tmp_path, classes="auto").classes == ["a", "b"]
    dataset = al.load(tmp_path, features=["x"], label="pet", classes="auto")
    assert (dataset.classes, only_batch(dataset, 2)["label"].tolist()) == (["cat", "dog"], [0, 1])


def test_only_what_can_be_seen_tells_classes_apart(put, caplog):
    labels = ["cat", " cat ", "caf\xe9", "cafe\u0301", "CAT", " "]
    source = put("t.jsonl", table([{"label": label} for label in labels], "jsonl"))
    dataset = al.load(source, classes="auto")
    assert dataset.classes == ["CAT", "caf\xe9", "cat"]
    assert only_batch(dataset, 6)["label"] == [2, 2, 1, 1, 0, None]
    assert "both 'CAT' and 'cat'" in caplog.text


def test_tables_that_number_a_column_differently_are_not_joined(put):
    one, other = put("a.csv", "port,n\nC,1\nS,2\n"), put("b.csv", "port,n\nS,1\n")
    first = al.load(one, categories="port")[:2]
    with pytest.raises(ValueError, match="0 means 'C' in one of the datasets and 'S' in another"):
        len(al.concat([first, al.load(other, categories="port")]))
    joined = al.concat([first, al.load(other, categories=first.categories)])
    assert [row["port"] for row in joined] == [0, 1, 1]


def test_lists_of_labels_are_numbered(put):
    source = put("t.jsonl", table([{"label": ["b", "a"]}, {"label": ["c"]}], "jsonl"))
    assert list(al.load(source, classes="auto")) == [{"label": [1, 0]}, {"label": [2]}]


def test_the_other_features_of_a_csv_are_still_read_as_numbers(put):
    source = put("t.csv", "n,c,y\n007,u,a\n8,v,b\nmany,v,b\n")
    for load in (al.load, al.load_stream):
        data = load(source, label="y", classes=["a", "b"], categories={"c": ["u", "v"]})
        assert next(iter(data))["features"].tolist() == [7, 0]
        assert list(failures(data)[1]) == [2]


@pytest.mark.parametrize("options", [{"classes": "auto"}, {"categories": ["port"]}])
def test_a_stream_refuses_what_takes_a_scan(options):
    with pytest.raises(ValueError, match=f"a stream can't scan.*Pass {min(options)}="):
        al.load_stream("t.csv", **options)


def test_the_scan_of_a_parquet_file_reads_only_its_column(serve):
    rows = [{"image": noise(200_000, n), "label": "ab"[n % 2]} for n in range(30)]
    server = serve({"t.parquet": (data := table(rows, "parquet"))})
    assert al.load(f"{server.url}/t.parquet", images="image", classes="auto").classes == ["a", "b"]
    assert server.sent < len(data) / 10


def test_hugging_faces_class_names_are_kept_or_put_in_another_order(tmp_path):
    pa, pq = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
    features = {"label": {"_type": "ClassLabel", "names": ["pos", "neg"]}}
    metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    pq.write_table(pa.table({"label": [0, 1, -1]}, metadata=metadata), tmp_path / "t.parquet")
    for classes, names, labels in (
        ("auto", ["pos", "neg"], [0, 1, -1]),
        (["neg", "pos"], ["neg", "pos"], [1, 0, -1]),
        (None, ["pos", "neg"], [0, 1, -1]),
    ):
        dataset = al.load(
            tmp_path / "t.parquet", classes=classes, fill=0.5 if not classes else None
        )
        assert (dataset.classes, only_batch(dataset)["label"].tolist()) == (names, labels)


def test_dates_are_never_guessed(put):
    cells = [
        "2024-01-31T12:00+02:00",
        "20240131",
        "01/02/2024",
        "now",
        "1701011200000",
        "2024-02-30",
    ]
    source = put("t.csv", "\n".join(["day,n", *(f"{cell},1" for cell in cells)]))
    dataset = al.load(source, dates=["day"])
    assert [dataset[n]["day"] for n in (0, 1)] == [np.datetime64("2024-01-31T10"), DAYS[0]]
    good, errors = failures(dataset)
    assert (good, list(errors)) == (2, [2, 3, 4, 5])
    assert 'dates={"day": "%d/%m/%Y"}' in errors[2]
    assert al.load(source, dates={"day": "%d/%m/%Y"})[2]["day"] == np.datetime64("2024-02-01")


def test_stored_dates_become_datetime64(put):
    source = put("t.parquet", table([{"d": datetime.date(2024, 1, 31)}, {"d": None}], "parquet"))
    found = only_batch(al.load(source, dates="d"), 2)["d"]
    np.testing.assert_array_equal(found, DAYS[::2], strict=True)


def test_a_subclass_may_still_have_classes_of_its_own(put):
    class Pets(al.CsvDataset):
        def __init__(self, source):
            super().__init__(source)
            self.classes, self.categories = ["cat"], ["pets"]

    assert Pets(put("t.csv", "x\n1\n"))[:1].classes == ["cat"]
