import gzip
import json
import pickle
import zipfile

import numpy as np
import pytest
from PIL import Image

import aioloader as al
from tests.support import (
    check_resume_at_every_step,
    decode,
    encode,
    picture,
    plain,
    write_files,
)

PHOTO = picture(20, 30)
SQUARE = [2, 3, 12, 3, 12, 8, 2, 8]


def document(**changes):
    """Three images, of which the second has no objects. `changes` are to the last object."""
    images = [{"id": n, "file_name": f"{n}.jpg", "height": 20, "width": 30} for n in (9, 2, 40)]
    one = {"image_id": 9, "category_id": 18, "bbox": [2, 3, 10, 5], "segmentation": [SQUARE]}
    objects = [
        one | {"image_id": 40, "category_id": 3, "bbox": [0.5, 1, 4, 2.25], "iscrowd": 1},
        one | {"iscrowd": 0},
        one | {"image_id": 40} | changes,
    ]
    categories = [{"id": 18, "name": "dog"}, {"id": 3, "name": "car"}]
    return {"images": images, "annotations": objects, "categories": categories}


EXPECTED = [
    (9, [[2, 3, 12, 8]], [18], [0]),
    (2, [], [], []),
    (40, [[0.5, 1, 4.5, 3.25], [2, 3, 12, 8]], [3, 18], [1, 0]),
]


def files_of(content):
    text = content if isinstance(content, bytes) else json.dumps(content).encode()
    return {"a.json": text} | {f"{n}.jpg": encode(PHOTO) for n in (9, 2, 40)}


@pytest.fixture
def coco(tmp_path):
    def make(content=None, files=None, **options):
        if options.get("masks"):
            pytest.importorskip("pycocotools", reason="the `coco` extra is not installed")
        write_files(tmp_path, files_of(document() if content is None else content) | (files or {}))
        return al.CocoDataset(tmp_path / "a.json", tmp_path, **options)

    return make


def objects_of(samples):
    fields = ("boxes", "labels", "iscrowd")
    return [(s["image_id"], *(np.asarray(s[name]).tolist() for name in fields)) for s in samples]


def failures_of(dataset):
    loader = dataset.batch(3, collate_fn=list, on_error="skip", max_error_rate=1)
    kept = [sample["image_id"] for batch in loader for sample in batch]
    return kept, " ".join(map(str, loader.failures))


@pytest.mark.filterwarnings("ignore:__array__ implementation")
@pytest.mark.parametrize("kind", ["instances", "person_keypoints"])
def test_real_annotations_equal_those_of_pycocotools(data, kind):
    tools = pytest.importorskip("pycocotools.coco", reason="the `coco` extra is not installed")
    file, has_points = data / "coco" / "annotations" / f"{kind}_val2017.json", kind != "instances"
    ours, theirs = al.CocoDataset(file, data / "coco/val2017", True, has_points), tools.COCO(file)
    assert ours.classes == {n: category["name"] for n, category in theirs.cats.items()}
    assert len(ours) == 50
    for sample, (number, image) in zip(ours, theirs.imgs.items(), strict=True):
        objects, size = theirs.imgToAnns[number], (image["height"], image["width"])
        boxes = np.reshape([one["bbox"] for one in objects], (-1, 4))
        boxes[:, 2:] += boxes[:, :2]
        assert (sample["image_id"], sample["image"].shape) == (number, (*size, 3))
        np.testing.assert_array_equal(sample["boxes"], boxes.astype(np.float32))
        assert sample["labels"].tolist() == [one["category_id"] for one in objects]
        assert sample["iscrowd"].tolist() == [one["iscrowd"] for one in objects]
        masks = np.reshape([theirs.annToMask(one) for one in objects], (-1, *size))
        assert np.array_equal(sample["masks"], masks)
        if has_points:
            points = np.reshape([one["keypoints"] for one in objects], (-1, 17, 3))
            assert np.array_equal(sample["keypoints"], points)


def test_objects_are_grouped_by_image_and_an_image_without_any_is_kept(coco):
    dataset = coco()
    assert objects_of(dataset) == EXPECTED
    assert dataset.classes == {3: "car", 18: "dog"}
    empty = dataset[1]
    assert list(empty) == dataset.fields == ["image", "boxes", "labels", "iscrowd", "image_id"]
    assert isinstance(empty["boxes"], al.Boxes)
    assert (empty["boxes"].shape, empty["boxes"].dtype) == ((0, 4), np.float32)
    assert empty["labels"].dtype == empty["iscrowd"].dtype == np.int64


TEXT = json.dumps(document(), indent=1)


@pytest.mark.parametrize(
    "content",
    [
        TEXT.encode("utf-8-sig"),
        TEXT.replace("\n", "\r\n").encode("utf-16"),
        gzip.compress(TEXT.encode()),
        TEXT.replace('"image_id": 40', '"image_id": "40"').replace(": 18", ": 18.0").encode(),
        TEXT.replace(": 30", ': "30"').replace(": 20", ": 20.0").encode(),
        TEXT.replace(": 30", ": null").replace('"iscrowd": 1', '"iscrowd": true').encode(),
        TEXT.replace('"file_name": "', r'"file_name": ".\\x\\..\\').encode(),
    ],
    ids=["BOM", "UTF-16", "gzip", "ids", "sizes", "nulls", "backslashes"],
)
def test_a_file_as_exporters_write_it_gives_the_same_samples(coco, content):
    assert objects_of(coco(content)) == EXPECTED


def test_ids_may_be_text_and_lvis_names_images_by_url(coco):
    content = {
        "images": [{"id": "x1", "coco_url": "http://images.invalid/val2017/7.jpg"}],
        "annotations": [{"image_id": "x1", "category_id": "b", "bbox": [1, 1, 2, 2]}],
        "categories": [{"id": "a", "name": "ant"}, {"id": "b", "name": "bee"}],
    }
    dataset = coco(content, {"val2017/7.jpg": encode(PHOTO)})
    assert objects_of(dataset) == [("x1", [[1, 1, 3, 3]], [1], [0])]
    assert dataset.classes == {0: "ant", 1: "bee"}


def test_a_test_set_has_no_annotations(coco):
    dataset = coco({"images": document()["images"]}, masks=True, keypoints=True)
    assert [sample["masks"].shape for sample in dataset] == [(0, 20, 30)] * 3


def test_classes_choose_and_number_the_categories(coco):
    assert [s["labels"].tolist() for s in coco(classes=["dog"])] == [[0], [], [0]]
    assert coco(classes={2: "car", 1: "dog"})[2]["labels"].tolist() == [2, 1]
    with pytest.warns(UserWarning, match=r"no category named \['dgo'"):
        len(coco(classes=["car", "dgo"]))
    with pytest.raises(al.FormatError, match=r"Its first are \['dog', 'car'"):
        len(coco(classes=["cat"]))


def test_concat_refuses_labels_that_mean_other_classes(coco):
    assert al.concat([coco(), coco(classes=["dog"])]).classes == {0: "dog", 3: "car", 18: "dog"}
    with pytest.raises(ValueError, match='label 3 means "car" in one'):
        len(al.concat([coco(), coco(classes={3: "dog"})]))


def test_objects_of_unlisted_images_or_categories_are_warned_of(coco):
    with pytest.warns(UserWarning, match=r"1 annotations, from annotations\[2\] on"):
        assert [len(sample["boxes"]) for sample in coco(document(image_id=77))] == [1, 0, 1]
    with pytest.warns(UserWarning, match='category 5, which "categories" lacks'):
        assert coco(document(category_id=5))[2]["labels"].tolist() == [3, 5]


def with_objects(*objects):
    return document() | {"annotations": list(objects)}


BOX = {"image_id": 9, "category_id": 3, "bbox": [0, 0, 1, 1]}


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        (with_objects({"image_id": 9, "caption": "a dog"}), {}, "holds captions, not objects"),
        (with_objects({"image_id": 9, "segments_info": []}), {}, "holds panoptic segments"),
        ([BOX | {"score": 0.5}], {}, "is a list, as a model's results are"),
        ({"data": []}, {}, "no COCO annotation file: .* `images`"),
        (TEXT[:-40].encode(), {}, "cut short"),
        (b"", {}, "cut short"),
        (b"[" * 100_000, {}, "is a list"),
        (document(category_id=None), {}, r"annotations\[2\]: .*category_id"),
        (document(category_id="wolf"), {}, "category 'wolf'"),
        (with_objects(BOX | {"image_id": 1}), {}, "no annotation has an image_id"),
        (with_objects(BOX | {"bbox": []}), {}, 'no annotation has a "bbox"'),
        (with_objects(BOX | {"segmentation": []}), {"masks": True}, "Leave out masks=True"),
        (document(), {"keypoints": True}, "has no keypoints"),
        ({"images": [{"id": 1, "file_name": "a"}] * 2}, {}, r"images\[1\] both have the id 1"),
        ({"images": [{"id": 1}]}, {}, 'no "file_name"'),
        *(
            ({"images": [{"id": 1, "file_name": name}]}, {}, "which is outside")
            for name in ("../9.jpg", "..\\9.jpg", "/9.jpg", "C:\\9.jpg", "http://a.invalid/9.jpg")
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_of_another_kind_is_refused_on_opening(coco, content, options, message):
    with pytest.raises(al.FormatError, match=rf"a\.json.*{message}"):
        len(coco(content, **options))


def test_mixed_up_calls_say_what_to_do(coco, tmp_path):
    coco()
    with pytest.raises(ValueError, match="annotation file first"):
        al.CocoDataset(tmp_path, tmp_path / "a.json")
    with pytest.raises(al.FormatError, match=r'field="images".* al\.CocoDataset'):
        len(al.load(tmp_path / "a.json"))


def runs(counts, size=(20, 30)):
    return {"segmentation": {"size": size, "counts": counts}}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"bbox": None}, 'annotations[2]: "bbox"'),
        ({"bbox": [5, 5, -2, 2]}, '"bbox"'),
        ({"bbox": [5, 5, 2, 2, 45]}, '"bbox"'),
        ({"bbox": [1e300, 5, 2, 2]}, '"bbox"'),
        ({"segmentation": [[*SQUARE, 1]]}, "object 1 is malformed: a polygon has 9 numbers"),
        ({"segmentation": [[0, 0, 1e9, 0, 5, 5]]}, "outline"),
        ({"segmentation": [[0, 0, "nan", 0, 5, 5]]}, "outline"),
        ({"segmentation": [[1e308, 0, -1e308, 0, 5, 5]]}, "outline"),
        ({"segmentation": [SQUARE, 3]}, "malformed"),
        ({"segmentation": "yes"}, "malformed"),
        (runs([600], (30, 20)), "its size is [30, 20]"),
        *((runs(counts), "add up to 600") for counts in ([599], [300, 301], [700, -100], [], "1")),
        (runs([2**62] * 4 + [600]), "add up to 600"),
        (runs([2**70]), "malformed"),
        *((runs(text), '"counts"') for text in ("", "h", "hb0 ", "é", "o" * 40 + "0")),
    ],
)
def test_a_malformed_object_fails_only_its_image(coco, changes, message):
    kept, failure = failures_of(coco(document(**changes), masks=True))
    assert kept == [9, 2]
    assert message in failure


@pytest.mark.parametrize(
    ("changes", "has_square"),
    [
        ({}, True),
        ({"segmentation": SQUARE}, True),
        ({"segmentation": [[1, 1, 9, 9], SQUARE, [], SQUARE]}, True),
        (runs([43, *[5, 15] * 9, 5, 372]), True),
        (runs("[15?" + "0" * 17 + "U;"), True),
        *(({"segmentation": none}, False) for none in (None, [], [[]], [[1, 1, 9, 9]])),
        ({"segmentation": [[-50, -50, -40, -50, -40, -40]]}, False),
    ],
)
def test_each_spelling_of_a_rectangle_gives_its_pixels(coco, changes, has_square):
    expected = np.zeros((20, 30), np.uint8)
    expected[3:8, 2:12] = has_square
    masks = coco(document(**changes), masks=True)[2]["masks"]
    assert isinstance(masks, al.Mask)
    np.testing.assert_array_equal(np.asarray(masks)[1], expected, strict=True)


def test_compressed_runs_give_back_the_masks_that_were_encoded(coco):
    tools = pytest.importorskip("pycocotools.mask", reason="the `coco` extra is not installed")
    shares = np.array([0, 0.002, 0.1, 0.5, 0.99, 1]).repeat(4)[:, None, None]
    masks = (np.random.default_rng(0).random((24, 20, 30)) < shares).astype(np.uint8)
    texts = [tools.encode(np.asfortranarray(mask))["counts"].decode() for mask in masks]
    dataset = coco(with_objects(*(BOX | runs(text) for text in texts)), masks=True)
    np.testing.assert_array_equal(dataset[0]["masks"], masks)


async def test_masks_wait_for_the_decode_stage_and_have_a_limit(coco):
    async with coco(masks=True) as dataset:
        [stored] = await dataset.read([2])
    assert isinstance(stored["masks"], al.Encoded)
    assert stored["masks"].decode_nbytes() >= 2 * 20 * 30
    huge = {"images": [{"id": 9, "file_name": "9.png"}]}
    huge["annotations"] = [BOX | {"segmentation": [SQUARE]}] * 300
    async with coco(huge, {"9.png": encode(Image.new("1", (3000, 3000)), "PNG")}, masks=True) as it:
        with pytest.raises(al.FormatError, match="300 masks of 3000 x 3000 are over the limit"):
            await it.get(0)


def test_objects_with_fewer_keypoints_get_invisible_ones(coco):
    points = [[1, 2, 2, 3, 4, 1], [5, 6, 2], None]
    dataset = coco(with_objects(*(BOX | {"keypoints": p} for p in points)), keypoints=True)
    expected = [[[1, 2, 2], [3, 4, 1]], [[5, 6, 2], [0, 0, 0]], [[0, 0, 0]] * 2]
    assert np.asarray(dataset[0]["keypoints"]).tolist() == expected
    assert dataset[1]["keypoints"].shape == (0, 2, 3)
    assert '"keypoints" must' in failures_of(coco(document(keypoints=[1] * 4), keypoints=True))[1]


def test_an_image_of_another_size_fails(coco):
    kept, failure = failures_of(coco(files={"2.jpg": encode(picture(10, 15))}))
    assert kept == [9, 40]
    assert "2.jpg): the image is 15 x 10, but" in failure


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP"])
def test_a_turned_image_is_given_as_it_was_annotated_or_not_at_all(coco, format):
    def image(pixels, orientation, **options):
        return coco(files={"9.jpg": encode(pixels, format, orientation)}, **options)[0]["image"]

    stored, tall = decode(encode(PHOTO, format)), picture(30, 20)
    np.testing.assert_array_equal(image(tall, 6), np.rot90(decode(encode(tall, format)), -1))
    np.testing.assert_array_equal(image(PHOTO, 3, exif="apply"), stored[::-1, ::-1])
    for orientation in (2, 3, 6, 8):
        np.testing.assert_array_equal(image(PHOTO, orientation, exif="ignore"), stored)
        with pytest.raises(al.FormatError, match='Pass exif="apply" if so'):
            image(PHOTO, orientation)
    for pixels, exif in ((PHOTO, "apply"), (tall, "ignore")):
        with pytest.raises(al.FormatError, match=r"misplaced\. Its EXIF orientation"):
            image(pixels, 6, exif=exif)


def test_objects_are_explored_without_reading_images(coco, tmp_path):
    dataset = coco()
    for file in tmp_path.glob("*.jpg"):
        file.unlink()
    some = dataset.filter(lambda sample: len(sample["labels"]), columns=["labels"])
    assert some.column("image_id").tolist() == [9, 40]


def test_the_web_and_a_zip_give_what_the_disk_does(coco, serve, tmp_path):
    files = files_of(document())
    url = serve(files).url
    for annotations in (f"{url}/a.json", coco().annotations):
        [batch] = al.CocoDataset(annotations, url).batch(3, collate_fn=list)
        assert objects_of(batch) == EXPECTED
    assert objects_of(al.CocoDataset(f"{url}/a.json", tmp_path)) == EXPECTED

    pytest.importorskip("fsspec", reason="the `fsspec` extra is not installed")
    with zipfile.ZipFile(zipped := tmp_path / "all.zip", "w") as archive:
        for name, content in files.items():
            archive.writestr(f"val/{name}", content)
    inside = al.CocoDataset(f"zip://val/a.json::{zipped}", f"zip://val::{zipped}")
    assert objects_of(inside) == EXPECTED


def test_it_is_saved_pickled_streamed_and_resumed(coco):
    steps = al.Compose([al.RandomCrop(12), al.RandomHorizontalFlip(), al.DropEmptyBoxes()])
    dataset = coco(masks=True, classes={1: "dog", 5: "car"}).transform(steps)

    def batches(data, **options):
        return list(map(plain, data.batch(2, collate_fn=al.PadCollate(), **options)))

    expected = batches(dataset)
    assert batches(al.from_json(al.to_json(dataset))) == expected
    assert batches(pickle.loads(pickle.dumps(dataset)), executor="process") == expected
    assert batches(coco(masks=True).stream()) == batches(coco(masks=True))
    check_resume_at_every_step(lambda: dataset.batch(2, shuffle=True, collate_fn=al.PadCollate()))


def test_a_folder_cache_notices_an_edited_object(coco, tmp_path):
    def read(content):
        (tmp_path / "a.json").write_text(json.dumps(content))
        cached = al.CocoDataset(tmp_path / "a.json", tmp_path).cache("9MB", folder=tmp_path / "c")
        [batch] = cached.batch(3, collate_fn=list)
        assert all(isinstance(sample["boxes"], al.Boxes) for sample in batch)
        return objects_of(batch), cached.cache_stats().hits

    coco()
    assert read(document()) == (EXPECTED, 0)
    assert read(document()) == (EXPECTED, 3)
    found, hits = read(document(bbox=[1, 1, 1, 1]))
    assert (found[2][1][1], hits) == ([1, 1, 2, 2], 2)
