import dataclasses
import functools
import html
import re

import numpy as np
import pytest

import aioloader as al
from tests.support import Numbers, encode, picture, write_files

MARKUP = "<img src=x onerror=alert(1)>"


def words(shown):
    return " ".join(html.unescape(re.sub("<[^>]*>", " ", shown._repr_html_())).split())


def test_a_folder_shows_more_once_it_is_open_and_escapes_its_names(tmp_path):
    root = tmp_path / MARKUP
    dataset = al.ImageFolder(root)
    assert words(dataset) == f"ImageFolder dataset source {str(root)!r}"
    write_files(root, {f"{name}/a.jpg": encode(picture(8, 8)) for name in (MARKUP, "cat")})
    assert "sample" not in words(dataset[:1])
    assert len(dataset) == 2
    assert "2 samples" in words(dataset)
    assert f"fields image, label classes 2: {MARKUP}, cat" in words(dataset)
    assert "<img" not in dataset.transform(al.Resize(4).on(MARKUP))._repr_html_()


def test_a_table_shows_its_columns_once_open(put):
    dataset = al.load(put("table.csv", f"a,{MARKUP}\n1,2\n3,4\n"))
    assert len(dataset) == 2
    assert "2 samples" in words(dataset)
    assert f"fields a, {MARKUP}" in words(dataset)
    assert "<img" not in dataset._repr_html_()


def test_parquet_shows_hugging_faces_classes(data):
    pytest.importorskip("pyarrow", reason="the `parquet` extra is not installed")
    dataset = al.load(data / "mnist" / "mnist-test-hf.parquet")
    assert len(dataset) == 10_000
    assert "fields image, label classes 10: 0, 1, 2" in words(dataset)


def test_views_say_how_they_were_made():
    view = al.as_dataset(range(100)).split([0.8, 0.2])[0].shard(2, 1)[:30].transform(abs)
    assert repr(view.cache(1000).subset([1, 2])) == (
        "<as_dataset(range).split(0 to 0.8, seed=0).slice(1::2).slice(:30).transform(abs)"
        ".cache(1_000).subset(2 indices), length 2>"
    )
    assert "30 samples" in words(view)
    assert "37 samples" in words(al.concat([view, range(7)]))
    assert "x: float64 (3,)" in words(al.TensorDataset(x=np.zeros((5, 3))))


def test_showing_asks_no_server_and_shows_no_secret(serve):
    server = serve({})
    url = server.url.replace("://", "://ann:SECRET@") + "/data"
    options = {"storage_options": {"headers": {"Authorization": "SECRET"}}}
    datasets = [
        al.ImageFolder(f"{url}/?sig=SECRET", **options),
        al.CsvDataset(f"{url}/a.csv;session=SECRET", **options),
        al.JsonDataset([f"{url}/a.jsonl?X-Amz-Signature=SECRET"] * 2),
        al.UrlDataset([f"{url}/a.jpg?token=SECRET"]),
        al.UrlDataset(url + "/*.jpg?token=SECRET"),
    ]
    step = functools.partial(dict, key="SECRET")
    views = [dataset[:5].transform(step) for dataset in datasets] + [al.concat(datasets)]
    streams = [al.load_stream(f"{url}/a.csv?sig=SECRET").map(step), al.mix(datasets)]
    for text in [*map(words, datasets + views + streams), *map(repr, views)]:
        assert "127.0.0.1" in text
        assert "SECRET" not in text
    assert not server.requests


def test_showing_runs_none_of_a_users_code():
    calls = []

    @dataclasses.dataclass
    class Rows(al.Dataset):
        password: str

        def __len__(self):
            calls.append("len")
            return 3

        @property
        def classes(self):
            calls.append("classes")

        async def open(self):
            calls.append("open")

        async def get(self, index):
            calls.append("get")

    class Plain:
        __len__, __getitem__ = Rows.__len__, Rows.get

    assert words(Rows("SECRET")) == "Rows dataset"
    assert repr(Rows("SECRET")[:2]) == "<Rows().slice(:2)>"
    assert words(al.as_dataset(Plain())) == "as_dataset dataset source Plain"
    assert "Rows" in words(Rows("SECRET").stream())
    assert "Stream" in words(al.Stream(lambda: calls.append("source")))
    assert calls == []


@pytest.mark.parametrize("kind", [al.Dataset, al.ImageFolder, al.CsvDataset, al.Stream])
def test_a_half_built_object_still_shows(kind):
    assert words(object.__new__(kind)).startswith(kind.__name__)


def test_a_repr_from_a_users_other_base_is_kept():
    class Named:
        def __repr__(self):
            return "mine"

    assert repr(type("Both", (Numbers, Named), {})(3)) == "mine"


def test_a_stream_shows_its_steps_in_order():
    stream = al.Stream(range(9)).map(abs).filter(bool).shuffle(4).transform(int).take(3).pack(8)
    assert words(stream) == (
        "Stream stream source range of 9 steps map(abs) filter(bool) shuffle(4, seed=0) "
        "transform(int) take(3) pack(8, eos=None)"
    )
