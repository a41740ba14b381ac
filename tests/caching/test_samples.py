"""What a folder cache hands over."""

import datetime
import decimal
import io
import os
import pickle
import wave
from collections import namedtuple

import numpy as np
import pytest

import aioloader as al
from tests.caching.support import counts, everything, resized, write_photos
from tests.support import assert_same, epoch, run_script, write_files

TRAINING = al.Compose([al.RandomResizedCrop(16), al.RandomHorizontalFlip(), al.ToTensor()])


def test_hits_and_misses_give_the_batches_of_a_cache_in_memory(tmp_path):
    source = resized(write_photos(tmp_path)).transform(TRAINING)
    kept, reference = source.cache("1MB", folder=tmp_path / "kept"), source.cache("1MB")
    ours, theirs = kept.batch(5, shuffle=True, seed=1), reference.batch(5, shuffle=True, seed=1)
    epochs = [epoch(ours), epoch(ours)]
    assert epochs == [epoch(theirs), epoch(theirs)]
    assert epochs[0] != epochs[1]
    assert (counts(kept), kept.cache_stats().entries) == ((12, 12), 12)


def test_another_process_finds_every_sample(tmp_path):
    root = write_photos(tmp_path)
    total = sum(int(s["image"].sum()) for s in everything(resized(root)))
    everything(resized(root).cache("1MB", folder=tmp_path / "kept"))
    printed = run_script(f"""
        import aioloader as al
        kept = al.ImageFolder({str(root)!r}).transform(al.Resize(24))
        kept = kept.cache("1MB", folder={str(tmp_path / "kept")!r})
        print(sum(int(b["image"].sum()) for b in kept.batch(4)), kept.cache_stats().hit_rate)
    """)
    assert printed.split() == [str(total), "1.0"]


def test_views_share_the_entries_of_their_dataset(tmp_path):
    source, folder = resized(write_photos(tmp_path)), tmp_path / "kept"
    everything(source.cache("1MB", folder=folder))
    view = al.concat([source[::-2], source.subset([3, 3, 0])])
    kept = view.cache("1MB", folder=folder)
    assert_same(everything(kept), everything(view))
    assert_same(everything(kept.stream()), everything(view))
    assert_same(kept[1], source[9])
    assert counts(kept) == (19, 0)


def test_sound_is_kept_decoded(tmp_path):
    with wave.open(file := io.BytesIO(), "wb") as clip:
        clip.setparams((1, 2, 8000, 0, "NONE", ""))
        clip.writeframes(np.arange(100, dtype="<i2").tobytes())
    root = write_files(tmp_path / "clips", {"a/0.wav": file.getvalue()})
    kept = al.AudioFolder(root).cache("1MB", folder=tmp_path / "kept")
    expected = al.Audio(np.arange(100, dtype=np.float32)[None] / 32768, 8000)
    assert_same([kept[0]["audio"], kept[0]["audio"]], [expected] * 2)
    assert counts(kept) == (1, 1)


def test_values_come_back_with_their_types(tmp_path):
    sample = {
        "arrays": [np.arange(6).reshape(2, 3).T, np.ones((0, 2), ">f4"), np.array(["é", "bc"])],
        "numbers": (1, 2**70, 0.1, float("inf"), True, None, np.float16(2), decimal.Decimal("1.0")),
        "$": {3: b"\0bytes", (1, 2): "\udc80"},
        "when": [datetime.date(2020, 1, 2), np.datetime64("2020-01-02"), np.array(5)],
        "objects": np.array([[1], "a"], object),
    }
    kept = al.as_dataset([sample]).cache("1MB", folder=tmp_path, key="1")
    assert [repr(kept[0]), repr(kept[0])] == [repr(sample)] * 2
    assert counts(kept) == (1, 1)


def test_a_value_that_would_come_back_changed_is_passed_on_with_one_warning(tmp_path, caplog):
    pair = namedtuple("Pair", "x y")
    kept = al.as_dataset([pair(1, 2), pair(3, 4)]).cache("1MB", folder=tmp_path, key="1")
    assert [kept[0].y, kept[1].y, kept[0].y, kept.cache_stats().entries] == [2, 4, 2, 0]
    assert ["it holds a Pair" in message for message in caplog.messages] == [True]


def test_changing_a_sample_changes_nothing_that_is_kept(tmp_path):
    source = resized(write_photos(tmp_path))
    kept = source.cache("1MB", folder=tmp_path / "kept")

    def blacken(sample):
        sample["image"][...], sample["label"] = 0, 7
        return sample

    for _ in range(2):  # a miss, then a hit
        [sample] = everything(kept[:1])
        with pytest.raises(ValueError, match="read-only"):
            blacken(sample)
        with pytest.raises(ValueError, match="WRITEABLE"):
            sample["image"].flags.writeable = True
        blacken(kept[1])
        blacken(next(iter(kept[2:3].batch(1))))
        for step in (blacken, al.RandomApply([blacken], p=1)):
            assert everything(kept[3:4].transform(step))[0]["image"].max() == 0
    assert_same(everything(kept), everything(source))


def test_a_loader_reads_a_hit_where_it_lies(tmp_path):
    kept = resized(write_photos(tmp_path)).cache("1MB", folder=tmp_path / "kept")
    _, first, second = (everything(kept)[0]["image"] for _ in range(3))
    assert np.shares_memory(first, second)


def test_a_bad_file_fails_alone_and_is_not_kept(tmp_path):
    root = write_photos(tmp_path)
    kept = resized(root).cache("1MB", folder=tmp_path / "kept")
    len(kept)
    (root / "a/00.jpg").write_bytes(b"no photo")
    (root / "a/02.jpg").unlink()
    for _ in range(2):
        assert len(everything(kept, on_error="skip")) == kept.cache_stats().entries == 10
    with pytest.raises(al.SampleError, match=r"decode failed .*00\.jpg"):
        everything(kept)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning", "ignore:.*fork:RuntimeWarning")
def test_a_pickle_and_a_forked_child_use_the_same_folder(tmp_path):
    kept = resized(write_photos(tmp_path)).cache("1MB", folder=tmp_path / "kept")
    everything(kept[:6])
    if not (child := os.fork()):
        try:
            everything(kept)
        finally:
            os._exit(counts(kept) != (6, 12))
    assert os.waitpid(child, 0)[1] == 0
    copy = pickle.loads(pickle.dumps(kept))
    assert_same(everything(copy), everything(kept))
    assert counts(copy) == (12, 0)
    assert f".cache(1_000_000, folder={str(tmp_path / 'kept')!r})" in repr(copy)


def test_saved_text_leaves_the_folder_to_whoever_loads_it(tmp_path):
    source = resized(write_photos(tmp_path))
    text = al.to_json(source.cache("1MB", folder=tmp_path / "unused", key="7"))
    assert "unused" not in text
    with pytest.raises(ValueError, match="cache_folder="):
        al.from_json(text)
    everything(source.cache("1MB", folder=tmp_path / "kept", key="7"))
    again = al.from_json(text, cache_folder=tmp_path / "kept")
    assert_same(everything(again), everything(source))
    assert counts(again) == (12, 0)
    for saved in (text, al.to_json(source.cache("1MB"))):
        edited = saved.replace('"deterministic"', '"folder": "elsewhere", "deterministic"')
        with pytest.raises(ValueError, match="only from_json's caller may"):
            al.from_json(edited, cache_folder=tmp_path / "kept")
    assert not (tmp_path / "unused").exists()


@pytest.mark.parametrize(
    ("options", "message"),
    [({"key": "1"}, "pass folder="), ({"folder": "s3://b/c"}, "local"), ({"folder": ""}, "empty")],
)
def test_options_that_make_no_sense_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        al.as_dataset([0]).cache("1MB", **options)
