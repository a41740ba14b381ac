import numexpr
import numpy as np
import pytest

import aioloader as al
from tests.support import assert_same, picture, rng


def test_min_max_uses_the_samples_own_range_unless_given():
    values = np.array([2, 4, np.nan, 10], "f4")
    assert_same(al.MinMaxScale()(values), np.float32([0, 0.25, np.nan, 1]))
    assert_same(al.MinMaxScale(-1, 1, 0, 8)(values), np.float32([-0.5, 0, np.nan, 1.5]))
    assert_same(al.MinMaxScale(data_min=0)(np.int8([1, 4])), np.float32([0.25, 1]))
    assert_same(al.MinMaxScale()(np.int8([-128, 127])), np.float32([0, 1]))
    rows = al.TensorDataset(np.float32([[0, 1, 2], [10, 30, 20], [5, 5, 5]]))
    [(batch,)] = rows.transform(al.MinMaxScale(2, 4)).batch(3)
    assert batch.tolist() == [[2, 3, 4], [2, 4, 3], [2, 2, 2]]


def test_scaling_and_clipping_join_the_one_pass_over_a_batch(monkeypatch):
    rows = rng().normal(0, 5, (8, 3)).astype("f4")
    rows[0, 0] = np.nan
    steps = [al.MinMaxScale(-1, 1, [-4, 0, 2], [4, 8, 2]), al.Clip(-0.5, [1, 1, 0]), al.Add(1)]
    calls, evaluate = [], numexpr.evaluate
    monkeypatch.setattr(numexpr, "evaluate", lambda *a, **k: calls.append(a) or evaluate(*a, **k))
    [(batch,)] = al.TensorDataset(rows).transform(al.Compose(steps)).batch(8)
    scaled = np.stack([rows[:, 0] / 4, rows[:, 1] / 4 - 1, np.full(8, -1)], axis=1)
    np.testing.assert_allclose(batch, scaled.clip(-0.5, [1, 1, 0]) + 1, atol=1e-6)
    assert len(calls) == 1


def test_one_hot():
    assert_same(al.OneHot(3)([2, 0]), np.float32([[0, 0, 1], [1, 0, 0]]))
    assert_same(al.OneHot(2).on("label")({"label": 1}), {"label": np.float32([0, 1])})
    for wrong in (3, -1, 0.5):
        with pytest.raises(ValueError, match=f"{wrong} is not a class"):
            al.OneHot(3)(wrong)
    with pytest.raises(ValueError, match=r'\.on\("label"\)'):
        al.OneHot(3)({"image": picture(9, 9), "label": 1})


@pytest.mark.parametrize(("dtype", "result"), [("u1", "f4"), ("f4", "f4"), ("f8", "f8")])
def test_noise_has_the_distribution_that_was_asked_for(dtype, result):
    stats, ones = pytest.importorskip("scipy.stats"), np.ones(20_000, dtype)
    for step, law in (
        (al.AddNoise.gaussian(2, 3), stats.norm(3, 3)),
        (al.AddNoise.uniform(-2, 3), stats.uniform(-1, 5)),
    ):
        noisy = step(ones, rng())
        assert noisy.dtype == result
        assert stats.kstest(noisy, law.cdf).statistic < 0.012


@pytest.mark.parametrize("streamed", [False, True])
async def test_fit_equals_numpy_in_one_pass_despite_a_large_offset_and_gaps(streamed):
    table = rng().normal([1e9, 0, 0], [1, 5, 0], (1000, 3))
    table[::7, 1], read = np.nan, []
    rows = al.as_dataset(table).transform(lambda row: read.append(1) or {"x": row, "label": 1})
    data = rows.stream() if streamed else rows
    normalize = await al.Normalize.fit(data)
    assert len(read) == 1000
    np.testing.assert_allclose(normalize.mean, np.nanmean(table, axis=0), rtol=1e-12)
    np.testing.assert_allclose(normalize.std, [*np.nanstd(table, axis=0)[:2], 1], rtol=1e-6)
    scaled = (await al.MinMaxScale.fit(data, -1, 1))(table)
    assert (np.nanmin(scaled, 0).tolist(), np.nanmax(scaled, 0).tolist()) == ([-1] * 3, [1, 1, -1])


async def test_fit_weighs_each_pixel_of_images_of_any_size_in_either_layout():
    images = [picture(10 + 30 * n, 20, n) for n in range(5)]
    every = np.concatenate([image.reshape(-1, 3) for image in images])
    dataset = al.as_dataset([{"image": image, "depth": 2.0} for image in images])
    planar = await al.Normalize.fit(dataset.transform(al.ToTensor()))
    np.testing.assert_allclose(
        [planar.mean, planar.std], [every.mean(0) / 255, every.std(0) / 255], 1e-6
    )
    np.testing.assert_allclose(
        (await al.Normalize.fit(dataset))(images[0]),
        (images[0] - every.mean(0)) / every.std(0),
        atol=1e-5,
    )
    assert (await al.Normalize.fit(dataset, axis=None)).mean == pytest.approx(every.mean())
    assert (await al.Normalize.fit(dataset, on="depth"))(dataset[0])["depth"] == 0
    scale = await al.MinMaxScale.fit(dataset.transform(al.ToTensor()))
    assert scale.data_max.shape == (3, 1, 1)


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([], "no samples"),
        ([[np.nan, 1.0]], "NaN in all"),
        ([[np.inf, 1.0]], "infinite"),
        ([[1.0], [1.0, 2.0]], "axis=None"),
        (["text"], "needs numbers"),
    ],
)
async def test_fit_refuses_what_has_no_answer(rows, message):
    with pytest.raises((ValueError, TypeError), match=message):
        await al.Normalize.fit(al.as_dataset(rows))


async def test_timestamps_and_half_floats_keep_their_differences():
    times, expected = 1_700_000_000 + 10 * np.arange(5), np.float32([0, 0.25, 0.5, 0.75, 1])
    assert_same(al.MinMaxScale()(times), expected)
    assert_same(al.MinMaxScale()(times.astype(float).tolist()), expected.astype(float))
    rows = al.TensorDataset(times[:, None])
    [(batch,)] = rows.transform(await al.MinMaxScale.fit(rows)).batch(5)
    assert_same(batch[:, 0], expected)
    assert_same(al.MinMaxScale(0, 1, 0, 80_000)(np.float16([40_000])), np.float16([0.5]))


async def test_fit_gives_a_grey_image_one_mean():
    assert (await al.Normalize.fit(al.as_dataset(np.eye(4, dtype="u1")[None]))).mean == 0.25


def test_arithmetic_takes_sound_before_ids_and_numbers():
    sample = {"audio": al.Audio(np.ones((1, 2), "f4"), 8), "input_ids": np.arange(2), "speaker": 7}
    assert_same(al.Multiply(0)(sample), sample | {"audio": al.Audio(np.zeros((1, 2), "f4"), 8)})
    assert al.Add(1)({"input_ids": np.arange(2), "speaker": 7})["input_ids"].tolist() == [1, 2]
