import asyncio
import pickle
import threading

import numpy as np
import pytest

import aioloader as al
from tests.files import tar_bytes
from tests.loops import no_blocking_in_the_background
from tests.support import Numbers, aepoch, encode, epoch, flat, picture, write_files


@pytest.fixture
def one_cut_jpeg(tmp_path):
    files = {f"cat/{n}.jpg": encode(picture(200, 160, n)) for n in range(10)}
    files["cat/7.jpg"] = files["cat/7.jpg"][: len(files["cat/7.jpg"]) // 2]
    return al.ImageFolder(write_files(tmp_path, files))


@pytest.mark.parametrize("steps", [[], [al.RandomResizedCrop(16, scale=(0.01, 0.02))]])
def test_a_cut_jpeg_is_named_by_path_index_and_stage(one_cut_jpeg, tmp_path, steps):
    loader, path = one_cut_jpeg.transform(al.Compose(steps)).batch(2), str(tmp_path / "cat/7.jpg")
    for _ in range(6):  # wherever the crop falls
        seen = []
        with pytest.raises(al.SampleError, match=r'truncated.*on_error="skip"') as caught:
            seen.extend(loader)
        assert len(seen) == 3
    error = pickle.loads(pickle.dumps(caught.value))
    assert (error.index, error.key, error.stage) == (7, path, "decode")
    assert str(error).startswith(f"decode failed for sample 7 ({path})")
    assert isinstance(caught.value.__cause__, al.FormatError)


def test_skipping_a_cut_jpeg_gives_nine_and_one_failure(one_cut_jpeg, caplog):
    loader = one_cut_jpeg.batch(4, on_error="skip")
    assert [len(batch["label"]) for batch in loader] == [4, 3, 2]
    assert [failure.index for failure in loader.failures] == [7]
    assert loader.stats().failures == 1
    assert "7.jpg" in caplog.text


async def test_the_first_failure_in_order_is_raised_when_its_batch_is_due():
    loader, seen = al.DataLoader(Numbers(40, jitter=0.005, bad=[9, 10, 13]), 4), []
    with pytest.raises(al.SampleError, match="fetch failed for sample 9: OSError") as caught:
        async for batch in loader:
            seen += batch.tolist()
    assert seen == list(range(8))
    assert isinstance(caught.value.__cause__, OSError)
    assert loader.state_dict()["position"] == 8


def test_a_view_reports_its_own_index_and_the_row_in_the_source():
    with pytest.raises(al.SampleError, match=r"sample 2 \(row 7\)") as caught:
        epoch(Numbers(10, bad=[7])[5:].batch(2))
    assert (caught.value.index, caught.value.key) == (2, 7)


def test_skip_moves_nothing_else_and_leaves_out_a_wholly_failed_batch():
    loader = al.DataLoader(Numbers(9, bad=[1, 4, 5]), 2, on_error="skip")
    assert epoch(loader) == [[0], [2, 3], [6, 7], [8]]


def test_ranks_stay_even_when_a_whole_batch_fails():
    options = {"on_error": "skip", "world_size": 2}
    ranks = [epoch(al.DataLoader(Numbers(8, bad=[1, 3]), 2, rank=r, **options)) for r in (0, 1)]
    assert ranks[0] == [[0, 2], [4, 6]]
    assert [len(batch) for batch in ranks[1]] == [2, 2]
    assert not {1, 3} & set(flat(ranks[1]))


@pytest.mark.parametrize("ordered", [True, False])
def test_replace_keeps_the_shapes(ordered):
    dataset = Numbers(60, jitter=0.002, bad=range(0, 60, 3))
    batches = epoch(al.DataLoader(dataset, 6, on_error="replace", ordered=ordered))
    assert [len(batch) for batch in batches] == [6] * 10
    assert set(flat(batches)) == {n for n in range(60) if n % 3}


def test_replace_is_the_same_at_any_concurrency_and_keeps_good_samples_in_place():
    runs = [
        flat(epoch(al.DataLoader(Numbers(60, jitter=0.002, bad=range(0, 60, 3)), 6, **options)))
        for options in ({"on_error": "replace", "concurrency": n} for n in (1, 30))
    ]
    assert runs[0] == runs[1]
    assert all(value == place for place, value in enumerate(runs[0]) if place % 3)


@pytest.mark.parametrize(
    "order", [{"sampler": range(10)}, {"batch_sampler": [range(5), range(5, 10)]}]
)
def test_replace_never_brings_in_samples_that_the_sampler_holds_out(order):
    loader = al.DataLoader(Numbers(1000, bad=[0, 2, 4]), on_error="replace", **order)
    assert set(flat(epoch(loader))) == {1, 3, 5, 6, 7, 8, 9}


def test_replace_finds_the_only_good_sample():
    loader = al.DataLoader(Numbers(6, bad=range(5)), 3, on_error="replace")
    assert flat(epoch(loader)) == [5] * 6


@pytest.mark.parametrize("policy", ["skip", "replace"])
@pytest.mark.parametrize("length", [1, 10, 10**6])
def test_a_typo_in_a_transform_raises_soon_with_the_typo_as_cause(policy, length):
    dataset = Numbers(length)
    loader = al.DataLoader(dataset.transform(lambda n: n.imgae), 8, on_error=policy)
    with pytest.raises(al.TooManyErrors, match="imgae") as caught:
        epoch(loader)
    assert isinstance(caught.value.__cause__, AttributeError)
    assert len(dataset.asked) < 5000


def test_the_error_rate_is_judged_over_the_latest_thousand():
    def run(bad):
        loader = al.DataLoader(Numbers(3000, bad=bad), 50, on_error="skip", max_error_rate=0.1)
        return len(flat(epoch(loader))), len(loader.failures)

    assert run(range(9, 3000, 10)) == (2700, 100)
    with pytest.raises(al.TooManyErrors, match="101 of the latest 1000"):
        run(range(2500, 2601))


def test_a_sample_that_the_fused_steps_reject_fails_alone():
    images = [np.zeros((4, 4, 1 if n == 2 else 3), np.uint8) for n in range(4)]
    recipe = al.Compose([al.ToTensor(), al.Normalize([0.5] * 3, [0.5] * 3)])
    loader = al.as_dataset(images).transform(recipe).batch(4, on_error="skip")
    assert [batch.shape for batch in loader] == [(3, 3, 4, 4)]
    assert [(failure.index, failure.stage) for failure in loader.failures] == [(2, "transform")]


async def test_a_timeout_fails_that_sample_alone_and_cancels_its_get():
    dataset = Numbers(6, stuck=[4])
    loader = al.DataLoader(dataset, 3, timeout=0.1, on_error="skip")
    assert await aepoch(loader) == [[0, 1, 2], [3, 5]]
    assert isinstance(loader.failures[0].__cause__, TimeoutError)
    assert dataset.cancelled == [4]


def test_a_timeout_gives_up_on_a_stuck_blocking_read():
    release = threading.Event()

    class Stuck:
        max_concurrency = 8

        def __len__(self):
            return 200

        def __getitem__(self, index):
            return release.wait(30) if index == 150 else index

    batches = epoch(al.DataLoader(Stuck(), 50, timeout=0.5, on_error="skip"))
    release.set()
    assert flat(batches) == [n for n in range(200) if n != 150]


@pytest.mark.parametrize("error", [asyncio.CancelledError, StopAsyncIteration, StopIteration])
async def test_control_flow_exceptions_from_get_are_failures_and_not_the_end(error):
    class Odd(Numbers):
        async def get(self, index):
            raise error

    with pytest.raises(al.SampleError):
        await aepoch(Odd(3).batch(1))


@pytest.mark.parametrize("option", ["collate_fn", "batch_transform"])
def test_a_failure_in_batch_code_is_never_skipped(option):
    with pytest.raises(al.SampleError, match="ZeroDivisionError") as caught:
        epoch(al.DataLoader(range(4), 2, on_error="skip", **{option: lambda _: 1 / 0}))
    assert caught.value.stage == "collate"


def test_a_shape_mismatch_names_the_samples_by_their_index():
    samples = [{"boxes": np.zeros((2 if n == 5 else 0, 4))} for n in range(6)]
    expected = r'"boxes" has shape \(0, 4\) in sample 3, but \(2, 4\) in sample 5.*PadCollate'
    with pytest.raises(al.SampleError, match=expected):
        epoch(al.DataLoader(samples, 3))


def test_a_sampler_that_fails_is_raised_after_the_batches_before_it():
    seen = []
    with pytest.raises(IndexError, match=r"index 9 .* length 4"):
        seen.extend(al.DataLoader(range(4), 2, sampler=[0, 1, 2, 9]))
    assert [batch.tolist() for batch in seen] == [[0, 1]]


def test_replace_copes_with_many_failures_in_a_large_batch():
    dataset = Numbers(2048, bad=set(range(0, 2048, 4)))
    assert [len(batch) for batch in dataset.batch(1024, on_error="replace")] == [1024, 1024]


def test_a_value_whose_size_cannot_be_read_is_still_delivered():
    class Sparse:
        nbytes = property(lambda _: 1 / 0)

    assert len(next(iter(al.as_dataset([Sparse()]).transform(lambda s: s).batch(1)))) == 1


@pytest.mark.parametrize("ending", ["png", "json"])  # one fails in decode, the other in fetch
@pytest.mark.parametrize("streamed", [False, True])
def test_a_failed_sample_is_named_without_blocking_the_background_loop(put, ending, streamed):
    dataset = al.load(put("a.tar", tar_bytes([("good.txt", b"text"), (f"bad.{ending}", b"?")])))
    loader = (dataset.stream() if streamed else dataset).batch(2, on_error="skip")
    with no_blocking_in_the_background():
        assert [batch["__key__"] for batch in loader] == [["good"]]
    assert loader.failures[0].key.endswith('key "bad"')
