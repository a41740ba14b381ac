"""Other people's objects as datasets: their threads, their rows and their memory."""

import asyncio
import dataclasses
import gc
import pickle
import sqlite3
import threading
import time
from collections import OrderedDict

import numpy as np
import pytest
from PIL import Image

import aioloader as al
from tests.support import epoch, eventually, flat, with_draw


class Database:
    """sqlite refuses any thread but the one that connected."""

    connection = None

    def ask(self, number):
        self.connection = self.connection or sqlite3.connect(":memory:")
        return self.connection.execute("select ?", (number,)).fetchone()[0]

    def __len__(self):
        return self.ask(40)

    def __getitem__(self, index):
        return self.ask(index)


class Meeting:
    """Its first two calls return only if they overlap."""

    def __init__(self):
        self.barrier = threading.Barrier(2, timeout=20)

    def __len__(self):
        return 2

    def __getitem__(self, index):
        self.barrier.wait()
        return index


async def test_an_object_keeps_one_thread_however_it_is_reached():
    database, everything = Database(), list(range(40))
    view = al.as_dataset(database)
    loaders = [
        al.DataLoader(database, 8),
        al.DataLoader(database, 8, concurrency=1),
        view.stream().batch(8),
        view.cache("1MB").batch(8),
        al.concat([view[:20], al.as_dataset(database)[20:]]).batch(8),
    ]

    async def read(loader):
        return flat([batch.tolist() async for batch in loader])

    async def get_each():
        return await asyncio.gather(*map(view.get, everything))

    assert await asyncio.gather(*map(read, loaders), get_each()) == [everything] * 6
    assert (len(loaders[0]), view[-1]) == (5, 39)


def test_an_object_keeps_its_thread_inside_torchs_wrappers(torch):
    class Sized(Database):
        def __len__(self):  # torch's wrappers ask for it on this thread
            return 40

    data, first, second = torch.utils.data, Sized(), Sized()
    assert flat(epoch(al.DataLoader(first, 8))) == list(range(40))
    assert flat(epoch(al.DataLoader(data.Subset(second, torch.tensor([5, 3])), 8))) == [5, 3]
    both = data.ConcatDataset([first, range(100, 102), second])
    assert epoch(al.DataLoader(data.Subset(both, [81, 0, 41, -2]), 4)) == [[39, 0, 101, 38]]
    stacked = al.as_dataset(data.StackDataset(a=first, b=second))
    assert stacked[7] == {"a": 7, "b": 7}


def test_a_wrappers_bad_index_fails_that_sample_alone(torch):
    data = torch.utils.data
    subset = data.Subset(data.ConcatDataset([range(3), range(3)]), [0, 1, 2, 9, 4] * 4)
    assert flat(epoch(al.DataLoader(subset, 5, on_error="skip"))) == [0, 1, 2, 1] * 4


def test_a_file_handle_gives_each_record_its_own_bytes(tmp_path):
    (tmp_path / "records").write_bytes(bytes(range(60)))

    class Records(list):  # a subclass of a safe kind is not one
        def __getitem__(self, index):
            file.seek(index)
            time.sleep(0.001)
            return file.read(1)[0]

    with (tmp_path / "records").open("rb") as file:
        loader = al.DataLoader(Records(range(60)), 4)
        assert flat(epoch(loader)) == list(range(60))
    assert loader.stats().concurrency == 1
    assert "set max_concurrency" in loader.stats().advice


@pytest.mark.parametrize("switch", ["object", "adapter", "loader", "stream", "subset"])
def test_a_switch_lets_calls_overlap(switch, request):
    source = Meeting()
    if switch in ("object", "subset"):
        source.max_concurrency = 2
    if switch == "subset":
        source = request.getfixturevalue("torch").utils.data.Subset(source, [0, 1])
    dataset = al.as_dataset(source)
    if switch == "adapter":
        dataset.max_concurrency = 2
    concurrency = 2 if switch in ("loader", "stream") else None
    data = dataset.stream() if switch == "stream" else dataset
    assert epoch(data.batch(2, concurrency=concurrency)) == [[0, 1]]


def test_an_objects_own_cap_of_one_outranks_the_loader_through_a_subset(torch):
    database = Database()
    database.max_concurrency = 1
    subset = torch.utils.data.Subset(database, range(40))
    assert flat(epoch(al.DataLoader(subset, 4, concurrency=8))) == list(range(40))


@pytest.mark.parametrize("returns", [True, False])
def test_a_call_that_times_out_costs_no_other_sample(returns, monkeypatch):
    class Slow(list):
        def __getitem__(self, index):
            if index == 2:
                released.wait(1 if returns else 30)
            return index

    released = threading.Event()
    loader = al.DataLoader(Slow(range(8)), 8, timeout=0.4, on_error="skip")
    if returns:
        assert epoch(loader) == [[0, 1, 3, 4, 5, 6, 7]]
    else:
        monkeypatch.setattr("aioloader.datasets.adapter._STUCK_CALL_SECONDS", 0.01)
        with pytest.raises(al.SampleError, match=r"stuck.*max_concurrency"):
            epoch(loader)
    released.set()


def test_known_safe_kinds_stay_parallel(torch, tv, tmp_path):
    from torchvision.datasets import ImageFolder

    (tmp_path / "cat").mkdir()
    Image.new("RGB", (2, 2)).save(tmp_path / "cat" / "0.png")
    rows = pytest.importorskip("datasets").Dataset.from_dict({"n": [1, 2]})
    tensors, data = torch.utils.data.TensorDataset(torch.arange(2)), torch.utils.data

    def concurrency(source):
        loader = al.DataLoader(source)
        list(loader)
        return loader.stats().concurrency

    wrapped = data.Subset(data.ConcatDataset([tensors, tensors]), [3])
    assert min(map(concurrency, [tensors, rows, ImageFolder(tmp_path), wrapped])) > 1
    assert concurrency(ImageFolder(tmp_path, loader=lambda path: 0)) == 1


async def test_an_objects_thread_ends_with_it():
    class Where(list):
        def __getitem__(self, index):
            threads.append(threading.current_thread())
            return index

    threads = []
    assert await al.as_dataset(Where([0])).get(0) == 0
    await eventually(lambda: gc.collect() < 0 or not threads[0].is_alive())


def test_an_object_may_grow_wrap_one_of_ours_and_be_pickled():
    grown = OrderedDict({0: 0})
    dataset = al.as_dataset(grown)
    loader = dataset.batch(4)
    assert epoch(loader) == [[0]]
    grown[1] = 1
    assert (dataset[-1], epoch(loader)) == (1, [[0, 1]])

    class Wrapper:
        def __len__(self):
            return len(dataset)

        def __getitem__(self, index):
            return dataset[index]

    assert epoch(al.DataLoader(Wrapper(), 4)) == [[0, 1]]
    assert list(pickle.loads(pickle.dumps(dataset))) == [0, 1]


def halve(sample):
    sample["x"] /= 2
    sample["notes"].append("halved")
    return sample


def halve_all(samples):
    return al.default_collate(map(halve, samples))


IN_PLACE = {
    "transform": lambda samples: al.as_dataset(samples).transform(halve).batch(1),
    "map": lambda samples: al.Stream(samples).map(halve).batch(1),
    "filter": lambda samples: al.Stream(samples).filter(halve).batch(1),
    "collate_fn": lambda samples: al.DataLoader(samples, collate_fn=halve_all),
}


@pytest.mark.parametrize("make", IN_PLACE.values(), ids=IN_PLACE)
def test_a_function_that_works_in_place_leaves_the_source_alone(make):
    samples = [{"x": np.full(1, 8.0), "notes": []}]
    loader = make(samples)
    assert [batch["x"].item() for _ in range(3) for batch in loader] == [4, 4, 4]
    assert (samples[0]["x"].item(), samples[0]["notes"]) == (8, [])


def test_a_batch_transform_that_works_in_place_leaves_the_source_alone():
    samples = [{"ids": [1, 2]}]
    loader = al.DataLoader(samples, batch_transform=lambda batch: batch["ids"][0].pop())
    assert [*loader, *loader, *loader] == [2, 2, 2]


def test_tensors_images_and_records_are_protected_and_handles_are_passed_on(torch):
    @dataclasses.dataclass(frozen=True, slots=True)
    class Record:
        values: np.ndarray
        done: threading.Event

    def spoil(sample):
        tensor, image, record, ordered = sample
        tensor += 1
        image.putpixel((0, 0), 1)
        record.values[:] = ordered["x"][:] = 1
        record.done.set()
        return 0

    record, ordered = Record(np.zeros(1), threading.Event()), OrderedDict(x=np.zeros(1))
    tensor, image = torch.zeros(1), Image.new("L", (1, 1))
    assert al.as_dataset([(tensor, image, record, ordered)]).transform(spoil)[0] == 0
    assert (tensor, image.getpixel((0, 0)), record.values, ordered["x"]) == (0, 0, 0, 0)
    assert record.done.is_set()


def test_a_source_that_refills_one_array_gives_each_value():
    buffer = np.zeros(1, int)

    class Refilling:
        def __len__(self):
            return 50

        def __getitem__(self, index):
            buffer[0] = index
            return buffer

    def refill():
        return map(Refilling().__getitem__, range(50))

    async def refill_async():
        for value in refill():
            yield value

    for source in (Refilling(), al.Stream(refill), al.Stream(refill_async)):
        assert flat(flat(epoch(al.DataLoader(source, 10)))) == list(range(50))


@pytest.mark.parametrize("order", [iter, reversed])
def test_an_index_error_in_a_transform_does_not_end_a_for_loop(order):
    dataset = al.as_dataset([["a"], [], ["c"]])
    assert list(order(dataset)) == list(order([["a"], [], ["c"]]))
    with pytest.raises(IndexError):
        list(order(dataset.transform(lambda words: words[0])))


def test_a_shuffled_series_is_read_by_position(torch):
    series = pytest.importorskip("pandas").Series([10, 20, 30, 40]).iloc[[2, 0, 3, 1]]
    assert epoch(al.DataLoader(series, 4)) == [[30, 10, 40, 20]]
    assert epoch(al.DataLoader(torch.utils.data.Subset(series, [0, 1]), 4)) == [[30, 10]]


@pytest.mark.parametrize("library", ["pandas", "polars", "pyarrow", "record batch"])
def test_a_tables_samples_are_its_rows(library):
    pa = pytest.importorskip("pyarrow")
    rows = [
        {"id": 2**60 + 1, "x": 0.5, "name": "a", "count": 2**60 + 3},
        {"id": 7, "x": 1.5, "name": None, "count": None},
    ]
    table = pa.Table.from_pylist(rows)
    if library == "pandas":
        pd = pytest.importorskip("pandas")
        table = table.to_pandas(types_mapper={pa.int64(): pd.Int64Dtype()}.get).set_axis([1, 0])
    elif library == "polars":
        table = pytest.importorskip("polars").from_arrow(table)
    elif library == "record batch":
        [table] = table.to_batches()
    assert list(al.as_dataset(table)) == list(al.Stream(table)) == rows
    [batch] = al.DataLoader(table, 2)
    assert (batch["id"].tolist(), batch["name"]) == ([2**60 + 1, 7], ["a", None])
    assert epoch(al.DataLoader(table["x"], 2)) == [[0.5, 1.5]]


def test_a_frame_with_a_repeated_column_is_refused():
    frame = pytest.importorskip("pandas").DataFrame([[1, 2]], columns=["a", "a"])
    with pytest.raises(ValueError, match="distinct names"):
        al.as_dataset(frame)


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.filterwarnings("ignore:.*(fork|worker processes)")
def test_random_steps_draw_anew_under_torchs_loader(torch, workers):
    dataset = al.as_dataset(range(4)).transform(with_draw)
    first = dataset[0]
    loader = torch.utils.data.DataLoader(dataset, 2, num_workers=workers)

    def draws():
        torch.manual_seed(0)
        return [draw for _ in range(2) for _, batch in loader for draw in batch.tolist()]

    found = draws()
    assert len(set(found)) == 8
    assert (found, first) == (draws(), dataset[0])


def test_random_steps_inside_torchs_subset_follow_our_loaders_epoch(torch):
    subset = torch.utils.data.Subset(al.as_dataset(range(4)).transform(with_draw), [3, 1])
    loader = al.DataLoader(subset, 2)
    first, second = epoch(loader), epoch(loader)
    assert first[0][0] == second[0][0] == [3, 1]
    assert first != second
    assert first == epoch(al.DataLoader(subset, 2))


def test_a_torchvision_batch_transform_is_refused_bare_and_works_in_apply(torch, tv):
    from torchvision.transforms import v2

    flip, images = v2.RandomHorizontalFlip(1), np.arange(120, dtype=np.uint8).reshape(2, 4, 5, 3)
    for bare in (flip, torch.nn.Sequential(flip)):
        with pytest.raises(TypeError, match=r"al\.Apply"):
            al.DataLoader(images, batch_transform=bare)
    step, floats = al.Apply(flip, on="image", input="torch"), images.astype("f4")
    for given, flipped in [(images, images[:, :, ::-1]), (floats, floats[..., ::-1])]:
        [batch] = al.TensorDataset(image=given).batch(2, batch_transform=step)
        np.testing.assert_array_equal(batch["image"], flipped)
