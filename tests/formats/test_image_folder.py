import os
import pickle
import tracemalloc

import numpy as np
import pytest
from PIL import Image

import aioloader as al
from aioloader.storage import local
from tests.support import encode, epoch, picture, write_files

JPEG = encode(picture(8, 8))


def folder(root, *names):
    return write_files(root, dict.fromkeys(names, JPEG))


def labels(dataset):
    return [sample["label"] for sample in dataset]


def test_hidden_entries_are_neither_classes_nor_samples_and_case_does_not_matter(tmp_path):
    hidden = [".ipynb_checkpoints/a.jpg", ".DS_Store", "__MACOSX/dog/a.jpg", "dog/._a.jpg"]
    visible = ["dog/b.JPG", "dog/deep/er/c.jpeg", "chat noir é/a.jpg"]
    dataset = al.ImageFolder(folder(tmp_path, *hidden, *visible, "dog/notes.txt"))
    assert (dataset.classes, labels(dataset)) == (["chat noir é", "dog"], [0, 1, 1])
    assert dataset[1:].transform(al.ToTensor()).classes == dataset.classes


def test_mixed_files_are_all_rgb_and_told_apart_by_content(tmp_path):
    files = {
        "a.jpg": encode(Image.new("RGB", (8, 6), "cyan")),
        "b.jpg": encode(Image.new("CMYK", (8, 6), (255, 0, 0, 0))),
        "c.JPEG": encode(Image.new("RGB", (8, 6), "cyan"), "PNG"),
        "d.jpg": encode(Image.new("L", (8, 6), 90)),
    }
    dataset = al.ImageFolder(write_files(tmp_path, files))
    for steps in ([], [al.Resize(6)]):
        [batch] = dataset.transform(al.Compose(steps)).batch(4)
        assert (list(batch), batch["image"].shape) == (["image"], (4, 6, 8, 3))
        np.testing.assert_allclose(
            batch["image"][:, 3, 3], [[0, 255, 255]] * 3 + [[90] * 3], atol=3
        )
    assert dataset.classes == []


def test_classes_choose_and_order_the_labels_and_may_be_absent(tmp_path):
    folder(tmp_path, "a/1.jpg", "b/1.jpg", "c/1.jpg")
    assert labels(al.ImageFolder(tmp_path, classes=["c", "a"])) == [0, 1]
    assert labels(al.ImageFolder(tmp_path, classes=["a", "absent", "b", "c"])) == [0, 2, 3]
    with pytest.warns(UserWarning, match=r"\['A'\].*\['a'\]"):
        assert len(al.ImageFolder(tmp_path, classes=["A", "b", "c"])) == 2


def test_images_beside_the_class_folders_are_not_dropped_in_silence(tmp_path):
    folder(tmp_path, "loose.jpg", "a/1.jpg")
    with pytest.warns(UserWarning, match=r"left out.*classes=\[\]"):
        assert len(al.ImageFolder(tmp_path)) == 1
    assert len(al.ImageFolder(tmp_path, classes=[])) == 2


def test_a_missing_or_empty_folder_is_a_storage_error_but_not_from_the_constructor(tmp_path):
    missing, empty = al.ImageFolder(tmp_path / "nowhere").shard(2, 0), al.ImageFolder(tmp_path)
    with pytest.raises(al.StorageError, match="nowhere"):
        epoch(missing.batch(1))
    with pytest.raises(al.StorageError, match="no images"):
        len(empty)


def test_links_are_followed_but_not_in_circles_and_pipes_are_ignored(tmp_path):
    root = folder(tmp_path, "root/a/1.jpg", "elsewhere/2.jpg") / "root"
    (root / "a/up").symlink_to(root)
    (root / "b").symlink_to(tmp_path / "elsewhere")
    os.mkfifo(root / "a/pipe.jpg")
    assert labels(al.ImageFolder(root)) == [0, 1]


def test_a_file_that_vanishes_fails_in_fetch(tmp_path):
    loader = al.ImageFolder(folder(tmp_path, "1.jpg", "2.jpg")).batch(2, on_error="skip")
    assert loader.dataset_size == 2
    (tmp_path / "2.jpg").unlink()
    assert len(epoch(loader)[0]["image"]) == 1
    [failure] = loader.failures
    assert (failure.stage, type(failure.__cause__).__mro__[1]) == ("fetch", al.StorageError)


async def test_it_scans_once_and_pickles_with_its_index(tmp_path):
    async with al.ImageFolder(folder(tmp_path, "a/1.jpg")) as dataset:
        folder(tmp_path, "a/2.jpg")
        copy = pickle.loads(pickle.dumps(dataset))
    for each in (dataset, dataset, copy):
        assert len(epoch(each.batch(1))) == 1


def test_the_index_costs_little_more_than_the_names(tmp_path, monkeypatch):
    def listing(path):
        if os.path.normpath(path) == str(tmp_path):
            return [f"n{n:04d}" for n in range(50)], []
        return [], [f"{n:08d}.jpg" for n in range(1000)]

    monkeypatch.setattr(local, "list_folder", listing)
    dataset = al.ImageFolder(tmp_path)
    tracemalloc.start()
    try:
        assert len(dataset) == 50_000
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak / 50_000 < len("n0000/00000000.jpg") + 20
