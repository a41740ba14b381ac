import itertools
from collections import Counter

import pytest

import aioloader as al
from tests.support import encode, epoch, flat, picture, write_files


def letters(**sizes):
    return [al.Stream([f"{name}{n}" for n in range(size)]) for name, size in sizes.items()]


def test_draining_sources_of_3_4_3_and_0_gives_10_each_once_in_its_own_order():
    mixed = list(al.mix(letters(a=3, b=4, c=3, d=0)))
    assert len(mixed) == 10
    for name, size in (("a", 3), ("b", 4), ("c", 3)):
        assert [sample for sample in mixed if name in sample] == [f"{name}{n}" for n in range(size)]


def test_stop_ends_when_the_first_source_runs_out():
    counts = Counter(sample[0] for sample in al.mix(letters(a=5, b=100), [1, 2], "stop"))
    assert counts["a"] == 5
    assert 10 <= counts["b"] <= 12


def test_cycle_starts_a_source_again_with_a_new_shuffle_and_epoch():
    small = al.Stream(lambda epoch: range(100 * epoch, 100 * epoch + 10)).shuffle(10)
    mixed = list(al.mix([small, itertools.repeat(-1, 5)], [1, 0]))
    assert sorted(mixed) == list(range(10))
    mixed = list(al.mix([small, [-1]], on_exhausted="cycle").take(60))
    rounds = [[n % 100 for n in mixed if n // 100 == number] for number in range(3)]
    assert all(sorted(seen) == list(range(10)) for seen in rounds)
    assert len({tuple(seen) for seen in rounds}) == 3


def test_cycling_an_empty_or_a_one_shot_source_is_an_error():
    with pytest.raises(ValueError, match="can't cycle source 'none' of the mix: it is empty"):
        list(al.mix({"some": [1], "none": []}, on_exhausted="cycle").take(9))
    with pytest.raises(ValueError, match="one-shot"):
        al.mix([iter([1])], on_exhausted="cycle")


def test_shares_follow_the_weights_and_count_only_what_was_delivered():
    sources = {
        "web": itertools.repeat(0),
        "code": itertools.repeat(1),
        "books": itertools.repeat(2),
    }
    stream = al.mix(sources, {"books": 1, "web": 6, "code": 3}).shuffle(64).transform(abs)
    seen = Counter(flat(epoch(itertools.islice(stream.batch(50), 20))))
    assert stream.shares() == {name: seen[n] / 1000 for n, name in enumerate(sources)}
    assert list(stream.shares().values()) == pytest.approx([0.6, 0.3, 0.1], abs=0.02)


def test_the_order_depends_on_both_seeds_and_the_epoch():
    def orders(seed=0, **options):
        loader = al.mix([range(40), range(100, 140)], seed=seed).batch(80, **options)
        return [tuple(flat(epoch(loader))) for _ in range(2)]

    assert orders() == orders(prefetch=1)
    assert (
        len(
            {
                *orders(),
                *orders(seed=1),
                tuple(flat(epoch(al.mix([range(40), range(100, 140)]).batch(80, seed=1)))),
            }
        )
        == 5
    )


def test_weights_can_count_tokens():
    short = al.Stream(lambda: itertools.cycle([[1] * 3, [1] * 9]))
    long = al.Stream(itertools.count).transform(lambda n: {"input_ids": [2] * (50 + n % 100)})
    stream = al.mix([short, long], [3, 1], by="tokens").pack(100).take(200)
    tokens = Counter(token for row in stream for token in row["input_ids"].tolist())
    assert tokens[1] / 20_000 == pytest.approx(0.75, abs=0.01)
    assert stream.shares() == pytest.approx([0.75, 0.25], abs=0.01)


def test_a_failure_names_its_source():
    with pytest.raises(al.SampleError, match=r"sample 1 \(source 'odd' of the mix\)"):
        epoch(al.mix({"fine": [1, 2], "odd": [3, "x"]}).transform(abs).batch(4))


def test_each_source_keeps_its_own_transforms():
    doubled, negated = (
        al.Stream([1, 2]).transform(al.Multiply(2)),
        al.Stream([3]).transform(al.Multiply(-1)),
    )
    assert sorted(flat(epoch(al.mix([doubled, negated]).transform(al.Add(1)).batch(3)))) == [
        -2,
        3,
        5,
    ]


@pytest.mark.parametrize(
    "given",
    [
        {"streams": []},
        {"streams": al.Stream([1])},
        {"weights": [1]},
        {"weights": [0, 0]},
        {"weights": [1, -1]},
        {"weights": [1, float("inf")]},
        {"weights": {"a": 1}},
        {"on_exhausted": "repeat"},
        {"by": "bytes"},
    ],
)
def test_bad_arguments_raise_at_once(given):
    with pytest.raises((TypeError, ValueError)):
        al.mix(**{"streams": [[1], [2]], **given})


def test_folders_whose_labels_mean_other_classes_are_refused(tmp_path):
    image = encode(picture(8, 8))
    write_files(tmp_path, {f"{name}/0.jpg": image for name in ("a/cat", "a/dog", "b/dog", "b/fox")})

    def labels(classes=None, **options):
        folders = [al.ImageFolder(tmp_path / name, classes=classes) for name in "ab"]
        return sorted(sample["label"] for sample in al.mix(folders, **options))

    with pytest.raises(ValueError, match="classes="):
        labels()
    assert labels(["cat", "dog", "fox"]) == [0, 1, 1, 2]
    assert labels(check_classes=False) == [0, 0, 1, 1]
