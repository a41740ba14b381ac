import asyncio
import dataclasses
import io
import json
import pickle
from collections import Counter, namedtuple

import numpy as np
import pytest
from PIL import Image

import aioloader as al
from tests.files import hdf5_bytes, need, npy_bytes, parquet_bytes, tar_bytes

LABELS = [number * number % 3 for number in range(30)]
ROWS = [{"n": number, "label": label} for number, label in enumerate(LABELS)]


def png(seed=0, side=4):
    pixels = np.random.default_rng(seed).integers(0, 256, (side, side, 3), np.uint8)
    Image.fromarray(pixels).save(file := io.BytesIO(), "PNG", compress_level=0)
    return file.getvalue()


def parquet(rows, **options):
    return parquet_bytes(need("pyarrow").Table.from_pylist(rows), **options)


def csv(rows):
    lines = [rows[0], *(map(str, row.values()) for row in rows)]
    return "".join(",".join(line) + "\n" for line in lines).encode()


def json_lines(rows):
    return "\n".join(map(json.dumps, rows)).encode()


def arrays(rows):
    return {name: np.array([row[name] for row in rows]) for name in rows[0]}


class Gets(al.Dataset):
    def __len__(self):
        return len(ROWS)

    async def get(self, index):
        return dict(ROWS[index])


class Reads(al.Dataset):
    async def open(self):
        self.rows = ROWS

    def __len__(self):
        return len(self.rows)

    async def read(self, indices):
        return {index: dict(self.rows[index]) for index in indices}


def tar(rows):
    members = {}
    for row in rows:
        key = f"{row['n']:03}"
        members |= {f"{key}.cls": b"%d" % row["label"], f"{key}.id": b"%d" % row["n"]}
        members[f"{key}.jpg"] = b"no image"
    return tar_bytes(members.items())


def folder(put):
    rows = [{"file_name": f"{row['n']}.jpg", **row} for row in ROWS]
    for row in rows:
        put(f"photos/{row['file_name']}", b"no image")
    return al.ImageFolder(put("photos/metadata.csv", csv(rows)).parent)


SOURCES = {
    "parquet": lambda put: al.load(put("a.parquet", parquet(ROWS, row_group_size=7))),
    "csv": lambda put: al.load([put("a.csv", csv(ROWS[:9])), put("b.csv", csv(ROWS[9:]))]),
    "jsonl": lambda put: al.load(put("a.jsonl", json_lines(ROWS))),
    "msgpack": lambda put: al.load(put("a.msgpack", need("msgpack").packb(ROWS))),
    "hdf5": lambda put: al.load(put("a.h5", hdf5_bytes(arrays(ROWS)))),
    "npy": lambda put: al.load(
        put("a.npy", npy_bytes(np.rec.fromarrays(arrays(ROWS).values(), names="n,label")))
    ),
    "tar": lambda put: al.load(put("a.tar", tar(ROWS)), rename={"cls": "label", "id": "n"}),
    "folder": folder,
    "tensors": lambda put: al.TensorDataset(**arrays(ROWS)),
    "frame": lambda put: al.as_dataset(need("pandas").DataFrame(ROWS)),
    "list": lambda put: al.as_dataset(ROWS),
    "get": lambda put: Gets(),
    "read": lambda put: Reads(),
}
FILES = list(SOURCES)[:8]


@pytest.fixture(params=SOURCES)
def dataset(request, put):
    return SOURCES[request.param](put)


def test_a_column_follows_views_and_concatenation(dataset):
    assert dataset.column("label").tolist() == LABELS
    assert dataset.column("label").dtype == np.int64
    view = al.concat([dataset[::-2], dataset.subset([5, 5, 1]), dataset.head(2).cache("1MB")])
    assert view.column("n").tolist() == [*range(29, 0, -2), 5, 5, 1, 0, 1]
    assert len(dataset[:0].column("n")) == 0
    with pytest.raises(ValueError, match=r"no field 'lable'.*'label'"):
        dataset.column("lable")


def test_a_leading_select_gives_its_fields(dataset):
    view = dataset[3:].transform(al.Select("label"))
    assert [label for batch in view.batch(8) for label in batch["label"]] == LABELS[3:]
    assert view[0] == {"label": LABELS[3]}
    assert view.column("label").tolist() == LABELS[3:]


def test_filter_keeps_the_rows_that_pass(dataset):
    kept = dataset.filter(lambda row: row["label"] == 1 and row["n"] > 9, columns=["n", "label"])
    assert kept.column("n").tolist() == [n for n in range(10, 30) if LABELS[n] == 1]


def test_to_pandas_gives_the_table(dataset):
    expected = need("pandas").DataFrame(ROWS[:5])
    assert dataset.head().to_pandas(["n", "label"]).equals(expected)
    assert set(dataset.head().to_pandas()) - {"__key__"} == {"n", "label"}


@pytest.mark.parametrize("kind", FILES)
def test_filtered_and_stratified_views_are_saved(kind, put):
    kept = SOURCES[kind](put).filter(lambda row: row["n"] % 5, columns="n")
    for view in [kept, *kept.split([0.75, 0.25], stratify="label"), kept.filter(lambda _: 0, "n")]:
        again = al.from_json(al.to_json(view))
        assert again.column("n").tolist() == view.column("n").tolist()


def test_counting_the_labels_of_a_remote_parquet_fetches_under_one_percent(serve):
    labels = [number % 7 for number in range(400)]
    rows = [
        {"image": {"bytes": png(number, 160), "path": None}, "label": label}
        for number, label in enumerate(labels)
    ]
    file = parquet(rows, row_group_size=100, compression="none")
    server = serve({"a.parquet": file})
    uses = [
        lambda ds: ds.column("label"),
        lambda ds: ds.transform(al.Compose([al.RandomCrop(8), al.ToTensor()])).column("label"),
        lambda ds: [n for b in ds.transform(al.Select("label")).batch(50) for n in b["label"]],
    ]
    for use in uses:
        server.sent = 0
        assert list(use(al.load(server.urls[0]))) == labels
        assert server.sent < len(file) / 100
    need("pandas")
    server.sent = 0
    assert al.load(server.urls[0]).to_pandas().to_dict("list") == {"label": labels}
    assert server.sent < len(file) / 100


def test_counting_the_labels_of_a_folder_opens_no_image(put):
    files = [put(f"photos/{name}.png", png()) for name in ("a/0", "a/1", "b/2")]
    photos = al.ImageFolder(files[0].parent.parent, paths=True)
    assert [sample["path"] for sample in photos] == list(map(str, files))
    assert al.from_json(al.to_json(photos))[2]["path"] == str(files[2])
    for file in files:
        file.unlink()
    assert photos.column("label").tolist() == [0, 0, 1]
    assert photos.column("path").tolist() == list(map(str, files))
    assert photos.transform(al.Select("label")).batch(3).peek()["label"].tolist() == [0, 0, 1]
    steps = [
        al.RandomApply([al.Grayscale()]),
        al.Resize(2),
        al.Rename(label="y"),
        al.Add(5).on("y"),
    ]
    assert photos.transform(al.Compose(steps)).column("y").tolist() == [5, 5, 6]
    with pytest.raises(al.SampleError, match=r"0\.png"):
        photos.column("image")
    need("pandas")
    assert list(photos.to_pandas()) == ["label", "path"]


@pytest.mark.parametrize("ending", ["csv", "jsonl", "parquet"])
@pytest.mark.parametrize("columns", [None, ["file", "mask", "age"]])
def test_a_manifest_keeps_its_conversions_and_opens_no_other_file(ending, columns, put):
    rows = [{"file": "gone.png", "mask": "a.png", "kind": kind, "age": 3} for kind in "dcd"]
    rows[1]["age"] = "" if ending == "csv" else None
    write = {"csv": csv, "parquet": parquet}.get(ending, json_lines)
    put("a.png", png())
    options = {"label": "kind", "classes": "auto", "fill": {"age": 9}, "columns": columns}
    table = al.load(put(f"a.{ending}", write(rows)), images=["file", "mask"], **options)
    assert table.column("label").tolist() == [1, 0, 1]
    assert table.column("age").tolist() == [3, 9, 3]
    batch = table.transform(al.Select("mask", "label")).batch(3).peek()
    assert (batch["mask"].shape, batch["label"].tolist()) == ((3, 4, 4, 3), [1, 0, 1])
    with pytest.raises(al.SampleError, match=r"gone\.png"):
        table.column("file")
    need("pandas")
    assert table.to_pandas().to_dict("list") == {"label": [1, 0, 1], "age": [3, 9, 3]}


def test_paths_never_overwrite_a_column(put):
    put("photos/a.png", png())
    root = put("photos/metadata.csv", b"file_name,path\na.png,x\n").parent
    with pytest.raises(al.AioloaderError, match="would overwrite"):
        len(al.load(root, paths=True))


@pytest.mark.parametrize(
    "step",
    [
        lambda sample: sample | {"label": sample["n"] + 1},
        al.Apply(lambda label: label * 2, on="label"),
        al.OneHot(3).on("label"),
        al.Rename(n="label", label="n"),
        al.RandomApply([al.Add(1).on("label")], 0.5),
        al.AddNoise.gaussian(1.0).on("label"),
        al.Compose([al.Select("label"), al.Multiply(3).on("label")], fuse=False),
        al.Multiply(2),
    ],
)
@pytest.mark.parametrize("kind", ["parquet", "get"])
def test_a_column_is_what_the_transformed_samples_hold(kind, step, put):
    view = SOURCES[kind](put).transform(step)[::-3]
    for data in (view, view.cache("1MB", deterministic=True)):
        for name in view[0]:
            np.testing.assert_array_equal(data.column(name), [sample[name] for sample in view])


def test_features_and_label_are_columns(put):
    rows = [{"a": 1.0 * n, "b": 2.0, "y": n % 2} for n in range(6)]
    table = al.load(put("a.parquet", parquet(rows)), label="y")
    assert table.column("label").tolist() == [0, 1] * 3
    assert table.column("features").tolist() == [[n, 2] for n in range(6)]


def test_the_columns_of_partitions_are_read(put):
    for ending, write in {"parquet": parquet, "csv": csv}.items():
        for year in (1, 2):
            root = put(f"{ending}/year={year}/a.{ending}", write(ROWS[:2])).parent.parent
        assert al.load(root).column("year").tolist() == [1, 1, 2, 2]


def test_values_are_not_bent_to_fit_an_array():
    for values in ([1, None], [-1, 2**63], ["a\0", "b"], [[1], [2, 3]], [1, "1"]):
        assert al.as_dataset([{"x": x} for x in values]).column("x").tolist() == values
    assert al.as_dataset([{"x": 1}, {"y": 2}]).column("y").tolist() == [None, 2]
    assert al.TensorDataset([1, 2], [3, 4]).column(1).tolist() == [3, 4]


def test_a_subclass_with_its_own_get_is_not_bypassed(put):
    class Shifted(al.ParquetDataset):
        async def get(self, index):
            [row] = await self.read([index])
            return {"label": row["n"] + row["label"]}

    shifted = Shifted(put("a.parquet", parquet(ROWS))).transform(al.Select("label"))
    assert shifted.column("label").tolist() == [n + label for n, label in enumerate(LABELS)]


def test_select_keeps_the_order_of_a_shuffle_by_blocks(put):
    file = put("a.h5", hdf5_bytes({"n": np.arange(600), "wide": np.zeros((600, 1024))}))

    def order(data):
        return [n for batch in data.batch(64, shuffle="blocks", seed=1) for n in batch["n"]]

    assert order(al.load(file).transform(al.Select("n"))) == order(al.load(file))


def test_select_is_pickled_and_kept_in_a_folder_cache(put, tmp_path):
    def labels(rows):
        view = al.load(put("a.parquet", parquet(rows))).transform(al.Select("label"))
        view = pickle.loads(pickle.dumps(view.cache("1MB", folder=tmp_path / "cache")))
        return [label for batch in view.batch(30) for label in batch["label"]]

    assert labels(ROWS) == LABELS
    assert labels(ROWS[1:]) == LABELS[1:]


def test_a_damaged_row_is_named(put):
    with pytest.raises(al.SampleError, match="line 2"):
        al.load(put("a.jsonl", b'{"n": 1}\n{"n": oops}\n{"n": 3}\n')).column("n")


def test_filter_without_columns_sees_whole_samples():
    pairs = al.TensorDataset([1, 2, 3], [4, 5, 6])
    assert list(pairs.filter(lambda pair: sum(pair) > 5)) == [(2, 5), (3, 6)]
    with pytest.raises(KeyError, match="sample 0, with columns"):
        pairs.filter(lambda row: row[1], columns=[0])


@pytest.mark.parametrize("fractions", [[0.8, 0.2], [0.7, 0.15, 0.15], [0, 1]])
def test_a_stratified_split_shares_out_each_class(fractions):
    labels = ["a"] * 200 + ["b"] * 41 + [None] * 20 + [f"rare {n}" for n in range(40)]
    data = al.as_dataset([{"n": n, "label": label} for n, label in enumerate(labels)])
    parts = data.split(fractions, seed=3, stratify="label")
    assert list(map(len, parts)) == list(map(len, data.split(fractions)))
    assert sorted(row["n"] for part in parts for row in part) == list(range(len(labels)))
    for part, fraction in zip(parts, fractions, strict=True):
        counts = Counter(row["label"] for row in part)
        assert all(abs(counts[k] - n * fraction) < 1.5 for k, n in Counter(labels).items())
    assert list(data.split(fractions, seed=3, stratify="label")[1]) == list(parts[1])
    assert list(data.split(fractions, seed=4, stratify="label")[1]) != list(parts[1])


def test_stratify_refuses_arrays():
    with pytest.raises(TypeError, match="one value for each sample"):
        al.TensorDataset(y=np.eye(4)).split([0.5, 0.5], stratify="y")


@pytest.mark.parametrize("kind", ["parquet", "jsonl", "tensors", "get"])
def test_windows_are_runs_of_rows(kind, put):
    windows = SOURCES[kind](put)[2:].windows(4, horizon=2, stride=3)
    expected = np.lib.stride_tricks.sliding_window_view(np.arange(2, 30), 6)[::3]
    [(past, future)] = windows.batch(100)
    assert np.hstack([past["n"], future["n"]]).tolist() == expected.tolist()
    assert future["label"].tolist() == np.array(LABELS)[expected[:, 4:]].tolist()
    assert pickle.loads(pickle.dumps(windows))[-1][1]["n"].tolist() == expected[-1, 4:].tolist()


def test_no_window_leaves_its_file_or_its_part(put, caplog):
    two_files = SOURCES["csv"](put)
    assert two_files.windows(8).column("n")[:, 0].tolist() == [0, 1, *range(9, 23)]
    joined = al.concat([two_files[:4], two_files[4:8], two_files[8:10]])
    assert joined.windows(4).column("n").tolist() == [[0, 1, 2, 3], [4, 5, 6, 7]]
    assert "2 of 4 series have under 4 rows" in caplog.text
    with pytest.raises(ValueError, match="longest series has 21"):
        two_files.windows(20, horizon=2)


def test_windows_refuse_what_is_no_series(put):
    rows = al.TensorDataset(**arrays(ROWS))
    gaps = rows.filter(lambda row: row["n"] != 7)
    for view in (rows.split([0.5, 0.5])[0], rows[::-1], gaps, rows.subset([1, 1, 1])):
        with pytest.raises(ValueError, match="in order and evenly spaced"):
            view.windows(2)
    with pytest.raises(ValueError, match="after windows"):
        rows.transform(al.AddNoise.gaussian(1.0).on("n")).windows(2)
    with pytest.raises(ValueError, match="holds images, audio or video"):
        folder(put).windows(2)
    assert rows[1::10].windows(2).column("n").tolist() == [[1, 11], [11, 21]]


def test_windows_keep_the_form_of_a_sample():
    assert al.as_dataset(np.arange(8).reshape(4, 2)).windows(3)[1].tolist() == [
        [2, 3],
        [4, 5],
        [6, 7],
    ]
    Row = namedtuple("Row", "day value")
    window = al.as_dataset([Row("mon", 1), Row("tue", 2)]).windows(2)[0]
    assert (window.day, window.value.tolist()) == (["mon", "tue"], [1, 2])


def test_show_draws_the_start_of_a_dataset(put, tmp_path):
    for number in range(5):
        root = put(f"photos/tabby/{number}.png", png(number)).parent.parent
    al.show(al.ImageFolder(root), limit=2).save(tmp_path / "a.html")
    page = (tmp_path / "a.html").read_text()
    assert "2 of 5 images" in page
    assert "tabby" in page
    al.show(al.synthetic.audio(9, seconds=(0.01, 0.02))).save(tmp_path / "a.html")
    assert "8 of 9 clips" in (tmp_path / "a.html").read_text()
    al.show(al.as_dataset(np.zeros((3, 8, 8), np.uint8))).save(tmp_path / "a.html")
    assert "3 images" in (tmp_path / "a.html").read_text()
    with pytest.raises(TypeError, match="to_pandas"):
        al.show(Gets())


def test_subclasses_keep_their_own_attributes_of_these_names():
    @dataclasses.dataclass
    class Fields(Gets):
        column: str
        filter: str
        head: int
        windows: list
        last: int

    class Mixin:
        def head(self):
            return "the mixin's"

    class Mixed(Gets, Mixin):
        pass

    class Wrapper(Gets):
        def __getattr__(self, name):
            return getattr(own, name)

    own = Fields("a", "b", 1, [], 2)
    assert (own.column, own.filter, own.head, own.windows) == ("a", "b", 1, [])
    assert (Mixed().head(), Wrapper().column) == ("the mixin's", "a")
    assert own.split([0.5, 0.5], stratify="label")[0].column("label").sum() == sum(LABELS) / 2
    assert own[:].head(2).column("n").tolist() == [0, 1]


async def test_a_coroutine_is_told_how_to_read_a_column():
    async with Reads() as data:
        with pytest.raises(RuntimeError, match="to_thread"):
            data.column("label")
        assert (await asyncio.to_thread(data.column, "label")).tolist() == LABELS
