"""Splits, classes and metadata, in folders of images and clips."""

import gc
import io
import pickle
import warnings

import numpy as np
import pytest
import soundfile

import aioloader as al
from tests.files import need, parquet_bytes
from tests.saving.folders import described, dot, lines
from tests.support import write_files

SPLIT = ["train/cat/a", "train/dog/a", "train/owl/a", "test/cat/a", "test/owl/a"]


def dots(*names):
    """Each one's shade is its place in the list."""
    return {f"{name}.png": dot(shade) for shade, name in enumerate(names)}


def read(source, **options):
    return [tuple(described(sample).values()) for sample in al.load_stream(source, **options)]


@pytest.fixture
def reference(tmp_path_factory, monkeypatch):
    datasets = need("datasets")
    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)

    def rows(folder, split):
        cache = str(tmp_path_factory.mktemp("datasets"))
        with warnings.catch_warnings(action="ignore", category=ResourceWarning):
            found = datasets.load_dataset(str(folder), split=split, cache_dir=cache)
            gc.collect()  # it leaves a metadata.csv open
        return [described(row | {"image": np.array(row["image"])}) for row in found]

    return rows


@pytest.mark.parametrize("under", ["", "data/"])
def test_splits_share_their_classes_as_in_hugging_face(under, tmp_path, reference):
    write_files(tmp_path, dots(*(under + name for name in SPLIT)))
    for split in ("train", "test"):
        dataset = al.ImageFolder(tmp_path, split=split)
        assert list(map(described, dataset.stream())) == reference(tmp_path, split)
        assert dataset.classes == ["cat", "dog", "owl"]
    assert read(tmp_path, split="all") == [(3, 0), (4, 2), (0, 0), (1, 1), (2, 2)]
    assert read(tmp_path, split="train", classes=["owl", "cat"]) == [(2, 0), (0, 1)]
    for options in ({}, {"classes": []}, {"classes": ["cat", "owl"]}):
        with pytest.raises(al.FormatError, match=r'"test", "train". Pass split=.*classes='):
            len(al.load(tmp_path, **options))


@pytest.mark.parametrize(
    ("names", "options", "expected"),
    [
        (["train/a", "train/b"], {}, [(0,), (1,)]),
        (["train/cat/a", "train/dog/a"], {}, [(0, 0), (1, 1)]),
        (["train/a", "test/a"], {"classes": ["train", "test"]}, [(0, 0), (1, 1)]),
        (["car/a", "train/a"], {}, [(0, 0), (1, 1)]),
        (["car/a", "train/a"], {"split": "train"}, [(0, 0), (1, 1)]),
        (["car/a", "test/a", "train/a"], {}, [(0, 0), (1, 1), (2, 2)]),
        (["bullet_train/a", "freight_train/a"], {}, [(0, 0), (1, 1)]),
        (["bullet_train/a", "cat/a", "test_tube/a"], {}, [(0, 0), (1, 1), (2, 2)]),
        (["Training/a", "Testing/a"], {"split": "test"}, [(1,)]),
        (["train2017/a", "val2017/a"], {"split": "val"}, [(1,)]),
        (["train/car/a", "train/train/a", "test/train/a"], {"split": "test"}, [(2, 1)]),
        (["a/train/x", "a/test/x", "b/train/x", "b/test/x"], {"split": "test"}, [(1, 0), (3, 1)]),
        (["train_1", "train_2", "test_1"], {"split": "train"}, [(0,), (1,)]),
        (["a", "b", "test_tube", "train"], {}, [(0,), (1,), (2,), (3,)]),
        (["train/cat/a", "test/a"], {"split": "test"}, [(1,)]),
        (["train/cat/a", "test/a"], {"split": "all", "classes": []}, [(1,), (0,)]),
    ],
)
def test_a_folder_is_a_split_or_a_class(names, options, expected, tmp_path):
    assert read(write_files(tmp_path, dots(*names)), **options) == expected


def test_a_folder_of_labels_does_not_hide_a_split_but_an_empty_class_counts(tmp_path):
    write_files(tmp_path / "coco", dots("val2017/a") | {"annotations/a.xml": b""})
    assert read(tmp_path / "coco") == [(0,)]
    write_files(tmp_path, dots("a/train/a", "b/train/dog/a", "b/test/dog/a"))
    (tmp_path / "a/car").mkdir()
    (tmp_path / "b/train/cat").mkdir()
    assert (read(tmp_path / "a"), read(tmp_path / "b", split="test")) == ([(0, 1)], [(2, 1)])


def test_what_is_in_no_split_or_has_no_label_is_not_dropped_in_silence(tmp_path):
    write_files(tmp_path / "a", dots("train/cat/a", "test/cat/a", "extra/cat/a"))
    with pytest.raises(al.FormatError, match='in none: "extra/cat/"'):
        len(al.load(tmp_path / "a"))
    with pytest.warns(UserWarning, match='no split.*"extra/cat/"'):
        assert read(tmp_path / "a", split="train") == [(0, 0)]
    write_files(tmp_path / "b", dots("train/cat/a", "test/a", "preview"))
    with pytest.warns(UserWarning, match="1 images lie directly"):
        assert read(tmp_path / "b", split="train") == [(0, 0)]
    with pytest.raises(al.FormatError, match=r"test/ has no class folders.*classes=\[\]"):
        len(al.load(tmp_path / "b", split="all"))
    with pytest.raises(al.FormatError, match="split="):
        len(al.load(write_files(tmp_path / "c", dots("train_1", "test_1"))))


def test_a_readme_chooses_among_images(tmp_path):
    card = b"""---
configs:
- {config_name: a, data_files: [{split: easy, path: "x/e/**"}, {split: hard, path: "x/h/**"}]}
- {config_name: b, data_dir: y}
---"""
    files = dots("x/e/cat/a", "x/e/dog/a", "x/h/dog/a", "y/train/ant/a", "y/test/bee/a")
    write_files(tmp_path, files | {"README.md": card})
    assert read(tmp_path, config="a", split="hard") == [(2, 1)]
    assert read(tmp_path, config="b", split="test") == [(4, 1)]
    with pytest.raises(al.FormatError, match="config="):
        len(al.ImageFolder(tmp_path))


def test_a_list_of_folders_keeps_its_labels_on_every_store(store):
    source, options = store(dots(*SPLIT))
    assert read(source, split="test", **options) == [(3, 0), (4, 2)]
    for ending in ("", "/*/*.png"):
        listed = [f"{source}/train{ending}", f"{source}/test{ending}"]
        assert read(listed, **options) == [(0, 0), (1, 1), (2, 2), (3, 0), (4, 2)]
    assert read([f"{source}/test/owl", f"{source}/test/cat"], **options) == [(4,), (3,)]
    with pytest.raises(al.FormatError, match=r"classes=\[\]"):
        read([f"{source}/train", f"{source}/test/cat/a.png"], **options)


def test_folders_with_other_classes_are_not_joined_unless_told(tmp_path):
    write_files(tmp_path, dots(*SPLIT))
    train, test = al.ImageFolder(tmp_path / "train"), al.ImageFolder(tmp_path / "test")
    for joined in (al.concat([train, test]), al.concat([al.concat([train]), test[:1]])):
        with pytest.raises(ValueError, match=r'label 1 means "dog".*"owl".*classes='):
            list(joined.batch(2))
    assert len(al.concat([train, test], check_classes=False)) == 5
    joined = al.concat([train, al.ImageFolder(tmp_path / "test", classes=train.classes)])
    assert [sample["label"] for sample in joined.stream()] == [0, 1, 2, 0, 2]
    assert joined.classes == ["cat", "dog", "owl"]


def table(ending, names, labels):
    if ending == "parquet":
        return parquet_bytes({"file_name": names, "label": labels})
    rows = list(zip(names, labels, strict=True))
    if ending == "csv":
        return ("file_name,label\n" + "".join(f"{a},{b}\n" for a, b in rows)).encode()
    return lines(*({"file_name": a, "label": b} for a, b in rows))


@pytest.mark.parametrize("ending", ["jsonl", "csv", "parquet"])
def test_metadatas_rows_are_the_samples_as_in_hugging_face(ending, tmp_path, reference):
    files = dots("train/a", "train/in/b c", "test/a") | {
        f"train/metadata.{ending}": table(ending, ["in/b c.png", "a.png", "./a.png"], [7, 8, 9]),
        f"test/metadata.{ending}": table(ending, ["a.png"], [5]),
    }
    write_files(tmp_path, files)
    for split in ("train", "test"):
        dataset = al.load(tmp_path, split=split)
        assert list(map(described, dataset.stream())) == reference(tmp_path, split)
    assert (dataset.fields, dataset.classes) == (["image", "label"], [])
    assert pickle.loads(pickle.dumps(dataset))[0]["label"] == 5
    assert read(tmp_path / "test") == [(2, 5)]
    assert read([tmp_path / "test", tmp_path / "train"]) == [(2, 5), (1, 7), (0, 8), (0, 9)]
    assert read(tmp_path / "test", metadata=False) == read(tmp_path / "test", classes=[]) == [(2,)]


def test_one_metadata_file_serves_several_splits_and_files_on_every_store(store):
    rows = [
        {"file_name": "train/a.png", "mask_file_name": "train/m.png", "old_file_name": "x.png"},
        {"file_name": "test/a #.png"},
        {"file_name": "train/a.png", "file_names": ["train/m.png"], "mask_file_name": None},
    ]
    source, options = store(
        dots("train/a", "train/m", "test/a #") | {"metadata.jsonl": lines(*rows)}
    )
    assert read(source, split="test", **options) == [(2,)]
    first, second = al.load(source, split="train", **options).stream()
    assert (first["image"].max(), first["mask"].max(), first["old_file_name"]) == (0, 1, "x.png")
    assert (second["mask"], first["images"], second["images"][0].max()) == (None, None, 1)


def test_clips_have_metadata_and_its_reader_takes_options(tmp_path):
    soundfile.write(clip := io.BytesIO(), np.zeros(80), 8000, format="WAV")
    text = "File Name;text\r\né.wav;café\r\n".encode("cp1252")
    write_files(tmp_path, {"e\u0301.wav": clip.getvalue(), "Metadata.CSV": text})
    [sample] = al.load(tmp_path, metadata={"encoding": "cp1252"}).stream()
    assert (sample["audio"].samples.shape, sample["text"]) == ((1, 80), "café")


@pytest.mark.parametrize(
    "name", ["../b.png", "x/../../b.png", "..\\b.png", "{root}/b.png", "http://127.0.0.1/b.png"]
)
def test_a_file_name_may_not_lead_outside_its_folder(name, tmp_path):
    row = {"file_name": name.format(root=tmp_path)}
    write_files(tmp_path, dots("in/a", "b") | {"in/metadata.jsonl": lines(row)})
    with pytest.raises(al.FormatError, match=r"line 1: .* is outside"):
        len(al.load(tmp_path / "in"))


def test_files_without_rows_are_named_and_rows_without_files_fail(tmp_path):
    write_files(
        tmp_path, dots("a", "b") | {"metadata.csv": table("csv", ["a.png", "c.png"], [1, 2])}
    )
    dataset = al.load(tmp_path)
    with pytest.warns(UserWarning, match=r'left out: "b\.png"'):
        assert len(dataset) == 2
    with pytest.raises(al.SampleError, match=r"c\.png"):
        list(dataset.batch(2))


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"train/metadata.jsonl": lines({"file_name": "a.png"})}, "test/ has no metadata"),
        ({"metadata.jsonl": lines({"file_name": "train/a.png"}, {"n": 1})}, 'line 2.*"file_name"'),
        ({"metadata.jsonl": lines({"file_name": "train/a.png", "image": 1})}, "overwrite"),
        ({"metadata.jsonl": b'{"file_name": 1}', "metadata.csv": b"file_name"}, "both"),
    ],
)
def test_metadata_that_is_in_doubt_is_refused(files, message, tmp_path):
    write_files(tmp_path, dots("train/a", "test/a") | files)
    with pytest.raises(al.FormatError, match=f"{message}.*metadata=False"):
        len(al.load(tmp_path, split="all"))


def test_a_metadata_file_of_another_kind_leaves_the_classes_alone(tmp_path):
    write_files(tmp_path, dots("cat/a", "dog/a") | {"metadata.csv": b"LJ001|some, text|more\n"})
    with pytest.warns(UserWarning, match='no column "file_name"'):
        assert read(tmp_path) == [(0, 0), (1, 1)]


def test_splits_named_alike_stay_apart_beside_another_folder(tmp_path):
    names = ["seg_train/ice/a", "seg_train/sea/a", "seg_test/sea/a", "seg_pred/a"]
    write_files(tmp_path, dots(*names))
    with pytest.raises(al.FormatError, match="Pass split="):
        len(al.load(tmp_path))
    with pytest.warns(UserWarning, match="seg_pred"):
        assert read(tmp_path, split="train") == [(0, 0), (1, 1)]


def test_a_splits_folder_within_one_of_its_name_is_no_class(tmp_path):
    write_files(tmp_path, dots("train/train/cat/a", "train/train/dog/a", "test/test/dog/a"))
    assert al.ImageFolder(tmp_path, split="train").classes == ["cat", "dog"]
    assert read(tmp_path, split="test") == [(2, 1)]
