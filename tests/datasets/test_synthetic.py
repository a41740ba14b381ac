import pickle
from collections import Counter

import numpy as np
import pytest

import aioloader as al
from tests.support import assert_same

synthetic = al.synthetic


def everything(dataset):
    [batch] = dataset.batch(len(dataset))
    return batch


def predict(train_x, train_y, test_x, ridge=1.0):
    """By a linear model."""
    train_x, test_x = (np.reshape(x, (len(x), -1)).astype(float) for x in (train_x, test_x))
    centre, offset = train_x.mean(axis=0), train_y.mean(axis=0)
    x = train_x - centre
    weights = np.linalg.solve(x.T @ x + ridge * np.eye(x.shape[1]), x.T @ (train_y - offset))
    return (test_x - centre) @ weights + offset


def word_counts(texts, known):
    return [[Counter(text.split())[word] for word in known] for text in texts]


@pytest.mark.parametrize("name", synthetic.__all__)
def test_a_sample_depends_on_its_index_and_seed_alone_at_any_size(name):
    make = getattr(synthetic, name)
    huge = make(10**15)
    assert_same(huge[3], make(4)[3])
    assert_same(huge[-1], pickle.loads(pickle.dumps(huge))[10**15 - 1])
    assert_same(al.from_json(al.to_json(make(9, seed=2)))[8], make(9, seed=2)[8])
    for other in (huge[4], make(4, seed=1)[3]):
        with pytest.raises(AssertionError):
            assert_same(other, huge[3])
    assert list(next(iter(huge.batch(4, shuffle=True)))) == huge.fields
    with pytest.raises(ValueError, match="n must"):
        make(-1)


@pytest.mark.parametrize(
    ("name", "options", "features"),
    [
        ("images", {"size": 16}, lambda batch: batch["image"] / 255),
        ("images", {"size": (12, 20), "channels": 1}, lambda batch: batch["image"] / 255),
        ("classification", {"num_classes": 5}, lambda batch: batch["features"]),
        ("contrastive_pairs", {}, lambda batch: batch["anchor"]),
        (
            "audio",
            {"seconds": 0.1},
            lambda batch: al.LogMel()(al.Audio(batch["audio"].samples[:250, 0], 16_000)).mean(
                axis=2
            ),
        ),
    ],
)
def test_a_linear_model_learns_the_labels_for_another_seed(name, options, features):
    train, test = (everything(getattr(synthetic, name)(250, **options, seed=s)) for s in (0, 1))
    scores = predict(features(train), np.eye(10)[train["label"]], features(test), ridge=10)
    assert np.mean(scores.argmax(axis=1) == test["label"]) > 0.85


def test_many_classes_in_few_features_stay_apart():
    batch = everything(synthetic.classification(900, num_features=2, num_classes=9))
    centres = np.stack([batch["features"][batch["label"] == n].mean(axis=0) for n in range(9)])
    nearest = np.linalg.norm(batch["features"][:, None] - centres, axis=2).argmin(axis=1)
    assert np.mean(nearest == batch["label"]) > 0.95


def test_words_tell_the_class_of_a_text():
    train, test = (everything(synthetic.text(600, (5, 20), seed=seed)) for seed in (0, 1))
    known = sorted({word for text in train["text"] for word in text.split()})
    counts = [word_counts(batch["text"], known) for batch in (train, test)]
    scores = predict(counts[0], np.eye(4)[train["label"]], counts[1])
    assert np.mean(scores.argmax(axis=1) == test["label"]) > 0.9
    assert {len(text.split()) for text in train["text"]} == set(range(5, 21))


@pytest.mark.parametrize("name", ["regression", "time_series"])
def test_a_linear_model_predicts_the_target_down_to_the_noise(name):
    train, test = (everything(getattr(synthetic, name)(1000, seed=seed)) for seed in (0, 1))
    errors = predict(train["features"], train["label"], test["features"]) - test["label"]
    assert 0.09 < errors.std() < 0.12 < test["label"].std() / 5


def test_a_series_is_made_of_the_parts_that_are_asked_for():
    line = synthetic.time_series(1, season=0, noise=0)[0]["features"]
    wave = synthetic.time_series(1, trend=0, noise=0, period=12)[0]["features"]
    np.testing.assert_allclose(np.diff(line), line[1], atol=1e-6)
    np.testing.assert_allclose(wave[6:], -wave[:-6], atol=1e-6)
    assert min(np.ptp(line), np.ptp(wave)) > 0.01


def test_a_caption_says_what_is_where():
    fills, colours = {}, {}
    for sample in synthetic.image_text_pairs(200, 64, noise=0).stream():
        _, colour, shape, _, _, row, column = sample["text"].split()
        y, x = np.nonzero((sample["image"] != 30).any(axis=2))
        assert (y.mean() < 32, x.mean() < 32) == (row == "top", column == "left")
        fills.setdefault(shape, []).append(len(y) / (np.ptp(y) + 1) / (np.ptp(x) + 1))
        colours[colour] = sample["image"][y[0], x[0]].argmax()
    expected = {"square": 1, "circle": np.pi / 4, "triangle": 0.5, "cross": 0.51}
    assert {shape: np.mean(found) for shape, found in fills.items()} == pytest.approx(
        expected, abs=0.06
    )
    assert [colours[name] for name in ("red", "green", "blue")] == [0, 1, 2]


def test_the_nearest_neighbour_finds_a_pairs_partner_and_a_querys_class():
    def nearest(points, among):
        return np.linalg.norm(points[:, None] - among, axis=2).argmin(axis=1)

    pairs = everything(synthetic.contrastive_pairs(200))
    assert nearest(pairs["anchor"], pairs["positive"]).tolist() == list(range(200))
    episode = synthetic.few_shot_episodes(1, ways=4, shots=2, queries=6)[0]
    guesses = episode["support_labels"][nearest(episode["query"], episode["support"])]
    assert guesses.tolist() == episode["query_labels"].tolist()
    assert np.bincount(guesses).tolist() == [6] * 4
