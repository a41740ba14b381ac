"""Images that are written straight into their batch, and `ToTensor`'s dtype and memory layout."""

import io
import itertools

import numpy as np
import pytest
from PIL import Image, ImageOps

import aioloader as al
from aioloader.codecs import native
from tests.support import encode, picture

MEAN, STD = np.reshape(al.IMAGENET_MEAN, (3, 1, 1)), np.reshape(al.IMAGENET_STD, (3, 1, 1))
PIXELS = [picture(90 + n, 120, n) for n in range(11)]


def files():
    """Ordinary JPEGs, and among them each kind of file that takes another way."""
    made = [encode(pixels, quality=95) for pixels in PIXELS]
    made[2] = encode(PIXELS[2], "PNG")
    made[4] = encode(PIXELS[4][..., 0])
    made[5] = encode(Image.fromarray(PIXELS[5]).convert("CMYK"))
    made[6] = made[6].replace(b"\xff\xda", b"\0\0\0\xff\xda")  # libjpeg warns of these bytes
    made[9] = encode(PIXELS[9], orientation=6)
    return made


def dataset(made):
    return al.as_dataset(
        [{"image": al.EncodedImage(file), "label": n} for n, file in enumerate(made)]
    )


def recipe(*between, **options):
    head = [al.RandomCrop(80), al.RandomHorizontalFlip(), al.RandomVerticalFlip()]
    normalize = al.Normalize(al.IMAGENET_MEAN, al.IMAGENET_STD)
    return head, [*head, *between, al.ToTensor(**options), normalize]


def check(loader, plain, tolerance=1e-5):
    """Against arithmetic on the bytes that the same draws give, with nothing fused."""
    batches = list(loader)  # all are kept, so none may have been overwritten
    for batch, expected in zip(batches, plain, strict=True):
        assert batch["label"].tolist() == expected["label"].tolist()
        floats = (expected["image"].transpose(0, 3, 1, 2) / 255 - MEAN) / STD
        np.testing.assert_allclose(batch["image"], floats, atol=tolerance)
    return batches


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize("on_error", ["raise", "skip", "replace"])
def test_a_batch_holds_each_samples_own_pixels_whatever_fails(on_error, streamed):
    made = files()
    if on_error != "raise":
        made[0], made[7], made[10] = made[0][:900], b"no image", made[10][:-300]

    def loader(steps, fuse):
        data = dataset(made).transform(al.Compose(steps, fuse))
        return (data.stream() if streamed else data).batch(4, on_error=on_error)

    head, steps = recipe()
    fused = loader(steps, True)
    check(fused, loader(head, False))
    if native.extension and on_error == "raise":
        assert "decoding into the batch" not in fused.stats().fallbacks
        assert fused.stats().stages["collate"].items == 11


def test_a_sample_that_is_drawn_twice_fills_two_rows():
    head, steps = recipe()
    loaders = (
        dataset(files()).transform(al.Compose(chosen, fuse)).batch(4, sampler=[1, 1, 3, 1, 3])
        for chosen, fuse in ((steps, True), (head, False))
    )
    check(*loaders)


@pytest.mark.parametrize(
    ("dtype", "channels_last", "between", "after"),
    list(
        itertools.product(
            ["float32", "float16"], [False, True], [[], [lambda s: s]], [[], [al.RandomErasing(0)]]
        )
    ),
)
def test_to_tensor_gives_the_dtype_and_the_memory_that_were_asked_for(
    dtype, channels_last, between, after
):
    head, steps = recipe(*between, dtype=dtype, channels_last=channels_last)
    loader = dataset(files()).transform(al.Compose([*steps, *after])).batch(4)
    plain = dataset(files()).transform(al.Compose(head, fuse=False)).batch(4)
    for batch in check(loader, plain, 1e-5 if dtype == "float32" else 3e-3):
        images = batch["image"]
        assert (images.dtype, images.shape[1:]) == (dtype, (3, 80, 80))
        assert (images.transpose(0, 2, 3, 1) if channels_last else images).flags.c_contiguous


@pytest.mark.parametrize("side", [8, 96])
def test_gathered_arrays_get_them_too_and_torch_sees_its_own_format(torch, side):
    pixels = np.stack([picture(side, side, seed) for seed in range(4)])
    images = al.as_dataset(pixels).transform(al.ToTensor(torch.float16, channels_last=True))
    [batch] = images.batch(4, output="torch")
    assert batch.is_contiguous(memory_format=torch.channels_last)
    expected = (torch.from_numpy(pixels).permute(0, 3, 1, 2) / 255).half()
    torch.testing.assert_close(batch, expected)


def test_one_sample_has_the_layout_too_and_other_dtypes_are_refused():
    image = al.ToTensor(np.float16, channels_last=True)(PIXELS[0])
    assert (image.dtype, image.shape) == ("float16", (3, 90, 120))
    assert image.transpose(1, 2, 0).flags.c_contiguous
    with pytest.raises(ValueError, match=r"dtype.*float16"):
        al.ToTensor("bfloat16")


@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_crop_of_a_turned_photo_is_that_crop_of_the_upright_one(orientation):
    file = encode(PIXELS[3], orientation=orientation)
    upright = np.asarray(ImageOps.exif_transpose(Image.open(io.BytesIO(file))))
    steps = al.Compose([al.RandomCrop((41, 57)), al.RandomHorizontalFlip(), al.ToTensor()])
    for seed in range(8):
        found = steps(al.EncodedImage(file), np.random.default_rng(seed))
        expected = al.Compose(steps.transforms, fuse=False)(upright, np.random.default_rng(seed))
        np.testing.assert_allclose(found, expected, atol=1e-6)


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("crops", [[], [al.CenterCrop(64)]])
def test_nearest_picks_the_same_pixels_of_a_turned_photo_as_pillow(orientation, crops):
    file = encode(picture(96, 96), orientation=orientation)
    upright = ImageOps.exif_transpose(Image.open(io.BytesIO(file)))
    upright = upright.crop((16, 16, 80, 80)) if crops else upright
    found = al.Compose([*crops, al.Resize(16, "nearest")])(al.EncodedImage(file))
    np.testing.assert_array_equal(found, upright.resize((16, 16), Image.Resampling.NEAREST))


@pytest.mark.skipif(native.extension is None, reason="the extension is not in use")
@pytest.mark.parametrize("mixed", [False, True])
def test_several_sources_are_decoded_into_one_batch(mixed):
    head, steps = recipe()
    parts = [dataset([encode(pixels)] * 4) for pixels in PIXELS[:3]]

    def loader(steps, fuse):
        joined = al.mix(parts, seed=0) if mixed else al.concat(parts)
        options = {"steps_per_epoch": 2} if mixed else {"shuffle": True}
        return joined.transform(al.Compose(steps, fuse)).batch(6, **options)

    check(fused := loader(steps, True), loader(head, False))
    assert "decoding into the batch" not in fused.stats().fallbacks


def test_a_short_stream_needs_no_memory_for_the_rest_of_a_huge_batch():
    [batch] = dataset(files()).stream().transform(al.Compose(recipe()[1])).batch(10**8)
    assert batch["image"].shape == (11, 3, 80, 80)


@pytest.mark.parametrize("fuse", [False, True])
def test_channels_last_outlasts_steps_that_rename_or_add_fields_and_mixing(fuse):
    def views(sample):
        image = sample["image"]
        return {"a": image, "b": -image, "flat": image.ravel(), "label": sample["label"]}

    steps = al.Compose([*recipe(channels_last=True)[1], views], fuse)
    mixup = al.MixUp(num_classes=11).on("a")
    batch = next(iter(dataset(files()).transform(steps).batch(4, batch_transform=mixup)))
    assert all(batch[name].transpose(0, 2, 3, 1).flags.c_contiguous for name in "ab")
    np.testing.assert_array_equal(-batch["b"].reshape(4, -1), batch["flat"])
