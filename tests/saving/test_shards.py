import asyncio
import datetime
import decimal
import io
import json
import signal
import subprocess
import tarfile
import zoneinfo
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import aioloader as al
from tests.support import Numbers, assert_same, encode, eventually, picture, rng, script


@pytest.fixture(params=["tar", "parquet"], scope="module")
def ending(request):
    if request.param == "parquet":
        pytest.importorskip("pyarrow", reason="the `parquet` extra is not installed")
    return request.param


def read(source, **options):
    """By index and in sequence, which must agree."""
    indexed, streamed = (
        list(al.load(source, **options).stream()),
        list(al.load_stream(source, **options)),
    )
    assert_same(streamed, indexed)
    return [{name: value for name, value in s.items() if name != "__key__"} for s in indexed]


def varied(n):
    return {
        "image": picture(9 + n, 12, n),
        "Mask.v2/é": picture(9, 9, n)[..., :1],
        "audio": al.Audio(np.linspace(-2, 2, 2 * n, dtype="f4").reshape(2, n), 8000),
        "text": ["", "café\r\n", "\ufeffbom", "\udc80"][n % 4],
        "label": n,
        "big": 2**70 * n,
        "score": [0.1, float("nan"), -float("inf"), None][n % 4],
        "flag": n % 2 == 0,
        "raw": b"\0" * n,
        "half": np.float16(n),
        "matrix": np.full((2, 3), n, "i2"),
        "ids": np.arange(n, dtype="u4"),
        "tags": ["a"] * n,
        "day": datetime.date(2020, 1, 1 + n),
        "meta": {"$": (1, [np.ones(n)]), 5: decimal.Decimal("1.10"), "t": datetime.timedelta(n)},
    }


async def test_every_kind_of_value_reads_back_equal(ending, tmp_path):
    samples = [varied(n) for n in range(7)]
    written = await al.save(samples, tmp_path / f"out/shard-{{:05d}}.{ending}", shard_size=3)
    assert written == [str(tmp_path / f"out/shard-0000{n}.{ending}") for n in range(3)]
    assert sorted(map(str, (tmp_path / "out").iterdir())) == written
    assert_same(read(tmp_path / "out"), samples)
    assert read(written, columns=["label"]) == [{"label": n} for n in range(7)]
    assert read(written, image_mode="RGBA")[0]["image"].shape == (9, 12, 4)


def test_the_first_version_of_the_format_opens(ending):
    assert_same(read(Path(__file__).parent / f"shard-v1.{ending}"), [stored(n) for n in range(4)])


def stored(n):
    """As `varied`, without what rests on NumPy's generators or Pillow's filters."""
    pixels = np.arange(8 * 9 * 3, dtype="u1").reshape(8, 9, 3) + n
    return varied(n) | {"image": pixels, "Mask.v2/é": pixels[..., :1]}


leaves = st.one_of(
    *(
        st.none(),
        st.booleans(),
        st.integers(),
        st.floats(),
        st.text(),
        st.binary(),
        st.datetimes().map(lambda time: time.replace(fold=0)),
    ),
    arrays.arrays(
        st.sampled_from(["u1", "i8", "f4", "?", "c8"]),
        arrays.array_shapes(min_dims=0, min_side=0, max_side=2),
    ),
)
values = st.recursive(
    leaves, lambda v: st.lists(v) | st.tuples(v) | st.dictionaries(st.text(), v), max_leaves=4
)


@given(column=st.lists(values, min_size=1, max_size=4), name=st.text(min_size=1))
def test_any_column_under_any_name_reads_back_equal(ending, tmp_path_factory, column, name):
    samples, path = (
        [{name: value} for value in column],
        tmp_path_factory.mktemp("any") / f"a.{ending}",
    )
    asyncio.run(al.save(samples, path))
    assert_same(read(path), samples)


async def test_a_column_may_change_its_kind_late_in_a_large_shard(ending, tmp_path):
    samples = [{"x": np.zeros(2**20, "f4"), "y": 1}] * 9 + [{"x": np.ones(2, "f4"), "y": "a"}]
    assert_same(read(await al.save(samples, tmp_path / f"a.{ending}")), samples)


async def test_transforms_and_streams_are_saved_as_they_are_delivered(ending, tmp_path):
    steps = al.Compose([al.RandomCrop(9), al.ToTensor(), al.Normalize(0.3, 0.7)])
    dataset = al.synthetic.images(5).transform(steps)
    assert_same(
        read(await al.save(dataset, tmp_path / f"a.{ending}")), [dataset[n] for n in range(5)]
    )
    stream = al.Stream(range(9)).filter(lambda n: n % 2).map(lambda n: (n, str(n)))
    assert read(await al.save(stream, tmp_path / f"b.{ending}")) == [
        {"0": n, "1": str(n)} for n in (1, 3, 5, 7)
    ]
    assert read(await al.save(np.arange(2), tmp_path / f"c.{ending}")) == [
        {"value": 0},
        {"value": 1},
    ]
    assert await al.save([], tmp_path / f"d.{ending}") == []


async def test_untouched_photos_keep_their_bytes_mode_and_classes(ending, put, tmp_path):
    jpegs = [
        put(f"in/{name}/1.jpg", encode(picture(50, 60))).read_bytes() for name in ("cat", "dog")
    ]
    photos = al.ImageFolder(tmp_path / "in", image_mode="L")
    [path] = await al.save(photos.transform(al.Rename(image="photo")), tmp_path / f"a.{ending}")
    saved = al.load(path)
    assert [sample["photo"].data for sample in await saved.read([0, 1])] == jpegs
    assert_same(saved[1]["photo"], photos[1]["image"])
    assert ending == "tar" or saved.classes == ["cat", "dog"]


async def test_other_libraries_read_the_shards(ending, tmp_path):
    samples = [
        {"__key__": f"k.{n}", "image": picture(9, 9, n), "text": "é", "label": n} for n in range(3)
    ]
    [path] = await al.save(samples, tmp_path / f"a.{ending}")
    assert [sample["__key__"] for sample in al.load_stream(path)] == ["k.0", "k.1", "k.2"]
    if ending == "tar":
        webdataset = pytest.importorskip("webdataset")
        shard = {"url": path, "stream": io.BytesIO((tmp_path / "a.tar").read_bytes())}
        members = webdataset.tariterators.tar_file_expander([shard])
        rows = webdataset.decode("rgb8")(webdataset.tariterators.group_by_keys(members))
        found = [(row["image.png"], row["text.txt"], row["label.cls"]) for row in rows]
    else:
        from PIL import Image
        from pyarrow.parquet import read_table

        rows = read_table(path).to_pylist()
        found = [
            (np.array(Image.open(io.BytesIO(r["image"]["bytes"]))), r["text"], r["label"])
            for r in rows
        ]
    assert_same(found, [tuple(sample.values())[1:] for sample in samples])


async def test_shards_are_cut_by_bytes_and_equal_data_gives_equal_files(ending, tmp_path):
    samples = [{"x": rng(n).bytes(10_000)} for n in range(50)]
    first, second = [
        await al.save(samples, tmp_path / f"{run}-{{}}.{ending}", shard_bytes="110kB")
        for run in "ab"
    ]
    assert [len(al.load(path)) for path in first] == [10] * 5
    assert await asyncio.to_thread(
        lambda: (
            [*map(Path.read_bytes, map(Path, first))] == [*map(Path.read_bytes, map(Path, second))]
        )
    )


async def test_old_shards_are_replaced_only_on_request_even_by_their_own_samples(ending, tmp_path):
    pattern, samples = tmp_path / f"s-{{:02d}}.{ending}", [{"n": n} for n in range(300)]
    await al.save(samples, pattern, shard_size=30)
    await al.save([{"n": -1}], tmp_path / f"s-other.{ending}")
    with pytest.raises(FileExistsError, match="overwrite=True"):
        await al.save(samples, pattern)
    with pytest.raises(al.SampleError):
        await al.save(Numbers(99, bad=[90]), pattern, shard_size=5, overwrite=True)
    with pytest.raises(ValueError, match="no samples"):
        await al.save([], pattern, overwrite=True)
    source = al.load(tmp_path / f"s-{{00..09}}.{ending}")[::-1]
    await al.save(source, pattern, shard_size=100, overwrite=True)
    assert read(tmp_path) == [*samples[::-1], {"n": -1}]


def assert_refused(folder, ending, count, **options):
    names = [f"{folder}/{n:03d}.{ending}" for n in range(count)]
    for source in (
        folder,
        f"{folder}/*.{ending}",
        f"{folder}/{{000..{count:03d}}}.{ending}",
        names,
    ):
        with pytest.raises(al.FormatError, match=rf"000\.{ending} stands for a save.*overwrite"):
            len(al.load(source, **options))
        with pytest.raises(al.FormatError, match="stands for a save"):
            next(iter(al.load_stream(source, shuffle=True, **options)))


async def test_what_a_cancellation_leaves_is_refused_until_it_is_saved_again(ending, tmp_path):
    pattern = tmp_path / f"{{:03d}}.{ending}"
    saving = asyncio.create_task(al.save(Numbers(99, stuck=[70]), pattern, shard_size=25))
    await eventually((tmp_path / f"001.{ending}").exists)
    saving.cancel()
    await asyncio.wait([saving])
    assert sorted(path.name for path in tmp_path.iterdir()) == [f"00{n}.{ending}" for n in (0, 1)]
    await asyncio.to_thread(assert_refused, tmp_path, ending, 2)
    await al.save(range(3), pattern, overwrite=True)
    assert read(tmp_path) == [{"value": n} for n in range(3)]


async def test_a_failure_in_the_first_shard_leaves_nothing(ending, tmp_path):
    with pytest.raises(al.SampleError, match="sample 40"):
        await al.save(Numbers(99, bad=[40]), tmp_path / f"a.{ending}")
    assert list(tmp_path.iterdir()) == []
    skipped = await al.save(Numbers(3, bad=[1]), tmp_path / f"a.{ending}", on_error="skip")
    assert read(skipped) == [{"value": 0}, {"value": 2}]


def test_what_a_failure_leaves_in_a_bucket_is_refused(ending, s3):
    (s3.root / f"failed{ending}").mkdir()
    options, folder = {"storage_options": s3.options}, f"s3://failed{ending}/out"
    pattern = f"{folder}/{{:03d}}.{ending}"
    with pytest.raises(al.SampleError):
        asyncio.run(al.save(Numbers(99, bad=[70]), pattern, shard_size=25, **options))
    assert_refused(folder, ending, 2, **options)


KILLED = """
import os, signal
steps = iter(range({step}))
def mortal(change):
    def changed(*paths):
        change(*paths)
        if next(steps, None) is None:
            os.kill(os.getpid(), signal.SIGKILL)
    return changed
os.replace, os.remove = mortal(os.replace), mortal(os.remove)
asyncio.run(al.save(range(10, 13), {pattern!r}, shard_size=1, overwrite=True))
"""


@pytest.mark.parametrize(("old", "steps"), [(0, 4), (4, 7)])
def test_a_kill_after_any_step_leaves_an_error_or_the_new_shards_whole(old, steps, tmp_path):
    for step in range(steps):
        folder = tmp_path / str(step)
        pattern = f"{folder}/{{:03d}}.tar"
        asyncio.run(al.save(range(old), pattern, shard_size=1))
        child = subprocess.run(script(KILLED.format(step=step, pattern=pattern)), check=False)
        assert child.returncode == -signal.SIGKILL
        if step < steps - 1:
            assert_refused(folder, "tar", 3)
    assert read(folder) == [{"value": n} for n in range(10, 13)]


async def test_a_bucket_takes_shards(ending, s3):
    (s3.root / f"saved{ending}").mkdir()
    options, folder = {"storage_options": s3.options}, f"s3://saved{ending}/out/"
    await al.save(range(9), f"{folder}{{}}.{ending}", shard_size=2, **options)
    await al.save(range(5), f"{folder}{{}}.{ending}", shard_size=3, overwrite=True, **options)
    assert read(folder, **options) == [{"value": n} for n in range(5)]


@pytest.mark.parametrize(
    ("samples", "name", "message"),
    [
        ([1], "a.csv", r"\.tar or"),
        ([1], "{name}.tar", "05d"),
        ([1], "{}/a.tar", "file's own name"),
        ([1], "http://127.0.0.1/a.tar", "bucket"),
        ([{"x": object()}], "a.tar", 'field "x".*object can'),
        ([{"x": 1}] * 40 + [{"x": np.ma.array([1], mask=[1])}], "a.tar", "sample 40.*mask"),
        ([{1: 2}], "a.tar", "Rename"),
        ([{"__key__": "k", "x": 1}] * 2, "a.tar", "two samples"),
        ([{"x": 1}, {"y": 1}], "a.parquet", "save as .tar"),
    ],
)
async def test_what_cannot_be_saved_is_refused_and_leaves_nothing(
    samples, name, message, tmp_path, monkeypatch
):
    if name.endswith("parquet"):
        pytest.importorskip("pyarrow")
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ValueError, match=message):
        await al.save(samples, name)
    assert list(tmp_path.iterdir()) == []


def test_a_shard_of_a_later_version_is_refused(ending, tmp_path):
    old, path = Path(__file__).parent / f"shard-v1.{ending}", tmp_path / f"a.{ending}"
    if ending == "tar":
        with tarfile.open(old) as source, tarfile.open(path, "w") as target:
            for member in source:
                member.uname = "aioloader-v2"
                target.addfile(member, source.extractfile(member))
    else:
        import pyarrow.parquet as pq

        table = pq.read_table(old).replace_schema_metadata(
            {"aioloader": json.dumps({"version": 2})}
        )
        pq.write_table(table, path)
    with pytest.raises(al.FormatError, match=r"version 2.*Upgrade"):
        al.load(path)[0]


async def test_cancelling_while_old_shards_are_replaced_loses_no_sample(tmp_path):
    pattern = tmp_path / "{:03d}.tar"
    await al.save(range(100), pattern, shard_size=1)
    first = (tmp_path / "000.tar").stat().st_ino
    saving = asyncio.create_task(
        al.save(al.load(tmp_path)[::-1], pattern, shard_size=1, overwrite=True)
    )
    await eventually(lambda: (tmp_path / "000.tar").stat().st_ino != first)
    saving.cancel()
    await asyncio.wait([saving])
    assert read(tmp_path) == [{"value": n} for n in reversed(range(100))]


async def test_earlier_saves_can_be_joined_and_unsorted_names_are_warned_of(tmp_path):
    parts = [al.load(await al.save([n], tmp_path / f"{n}.tar")) for n in range(2)]
    assert read(await al.save(al.concat(parts), tmp_path / "all.tar")) == [
        {"value": 0},
        {"value": 1},
    ]
    with pytest.warns(UserWarning, match="more digits"):
        await al.save(range(11), tmp_path / "out/{}.tar", shard_size=1)


async def test_a_time_keeps_its_zone(ending, tmp_path):
    zone = zoneinfo.ZoneInfo("America/New_York")
    samples = [{"at": datetime.datetime(2020, 11, 1, 1, 30, tzinfo=zone, fold=1)}]
    assert_same(read(await al.save(samples, tmp_path / f"a.{ending}")), samples)
