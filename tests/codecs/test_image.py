import io
import struct
import zlib

import numpy as np
import png
import pytest
from PIL import Image, ImageOps

import aioloader as al
from tests.support import decode, encode, grey_levels, picture


def read_with_pypng(path):
    width, height, rows, info = png.Reader(bytes=path.read_bytes()).read()
    stored = np.array([list(row) for row in rows]).reshape(height, width, -1)
    if "palette" in info and not info["greyscale"] and info["planes"] == 1:
        return np.array([(*colour, 255)[:4] for colour in info["palette"]])[stored[..., 0]]
    pixels = stored * 255 / (2 ** info["bitdepth"] - 1)
    if info["alpha"]:
        pixels, alpha = pixels[..., :-1], pixels[..., -1:]
    else:
        alpha = 255 * (stored != info.get("transparent", -1)).any(axis=2, keepdims=True)
    return np.concatenate([np.broadcast_to(pixels, (height, width, 3)), alpha], axis=2)


def test_pngsuite_matches_an_independent_reader(data):
    paths = sorted((data / "pngsuite").glob("*.png"))
    assert len(paths) > 150
    for path in paths:
        expected = read_with_pypng(path)
        alpha = expected[..., 3:] / 255
        on_white = expected[..., :3] * alpha + 255 * (1 - alpha)
        assert abs(decode(path.read_bytes(), "RGBA") - expected).max() <= 1, path.name
        assert abs(decode(path.read_bytes()) - on_white).max() <= 2, path.name


def test_the_exif_examples_all_show_one_upright_landscape(data):
    for steps in ([], [al.Resize(120), al.CenterCrop((100, 150))]):
        first, *others = al.ImageFolder(data / "exif").transform(al.Compose(steps))
        assert len(others) == 3
        for other in others:  # each has another digit painted on it
            assert grey_levels(other["image"], first["image"]) < 6


def test_odd_images_decode_in_every_mode(data):
    for mode, channels in (("RGB", 3), ("L", 1), ("RGBA", 4)):
        dataset = al.ImageFolder(data / "odd_images", classes=[], image_mode=mode)
        images = [batch["image"][0] for batch in dataset.batch(1)]
        assert len(images) == sum(path.is_file() for path in (data / "odd_images").rglob("*"))
        assert {(image.dtype.name, image.shape[2]) for image in images} == {("uint8", channels)}


@pytest.mark.parametrize(
    ("name", "twin", "tolerance"),
    [
        *((f"hopper.{ending}", "hopper.png", 0) for ending in ("bmp", "tif")),
        *((f"hopper.{ending}", "hopper.png", 9) for ending in ("jpg", "gif", "ppm", "webp")),
        ("avif/hopper.avif", "hopper.png", 9),
        ("hopper_orientation_6.webp", "hopper.png", 9),
        ("hopper_16bit.pgm", "hopper_gray.jpg", 6),
        ("16bit.MM.cropped.tif", "16bit.cropped.tif", 0),
        ("tiff_16bit_RGB.tiff", "tiff_16bit_RGB_target.png", 1),
        ("tiff_strip_cmyk_jpeg.tif", "pil_sample_cmyk.jpg", 2),
    ],
)
def test_odd_images_match_their_twins(data, name, twin, tolerance):
    first, second = (decode((data / "odd_images" / n).read_bytes()) for n in (name, twin))
    assert grey_levels(first, second) <= tolerance


def test_the_cmyk_sample_is_red_at_top_left_and_black_at_bottom_right(data):
    image = decode((data / "odd_images/pil_sample_cmyk.jpg").read_bytes())
    np.testing.assert_allclose([image[0, 0], image[-1, -1]], [[255, 0, 0], [0, 0, 0]], atol=30)


def test_sixteen_bit_grey_is_scaled_and_not_clipped():
    stored = np.array([[0, 257, 32896, 65535]], np.uint16)
    assert decode(encode(stored, "PNG")).tolist() == [[[n] * 3 for n in (0, 1, 128, 255)]]
    np.testing.assert_array_equal(
        decode(encode(stored, "PNG"), None), stored[..., None], strict=True
    )


@pytest.mark.parametrize("format", ["JPEG", "PNG", "TIFF", "WEBP"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_every_orientation_matches_pillow(format, orientation):
    file = encode(picture(20, 40), format, orientation)
    expected = ImageOps.exif_transpose(Image.open(io.BytesIO(file)))
    image = decode(file)
    assert image.shape == ((40, 20, 3) if orientation > 4 else (20, 40, 3))
    assert grey_levels(image, expected) < 0.1
    assert image.flags.writeable
    assert image.flags.c_contiguous


@pytest.mark.filterwarnings("ignore::UserWarning:PIL")
@pytest.mark.parametrize(
    "exif", [b"Exif\0\0nonsense", b"Exif\0\0II*\0\xff\xff\xff\x7f", b"Exif\0\0"]
)
def test_good_pixels_with_unreadable_exif_decode(exif):
    pixels = picture(20, 40)
    np.testing.assert_array_equal(decode(encode(pixels, exif=exif)), decode(encode(pixels)))


def test_a_palette_mask_keeps_its_indices_through_a_resize():
    mask = Image.fromarray(np.array([[0, 1, 255]] * 3, np.uint8).repeat(5, 1)).convert("P")
    mask.putpalette(np.random.default_rng(0).integers(0, 256, 768, np.uint8).tobytes())
    sample = {"image": picture(3, 15), "mask": al.EncodedImage(encode(mask, "PNG"), None)}
    for resize in (
        al.Resize((9, 22), "nearest").on("mask"),
        al.Resize((9, 22)).on("image", mask="mask"),
    ):
        resized = al.as_dataset([sample]).transform(resize)[0]["mask"]
        assert (resized.shape, np.unique(resized).tolist()) == ((9, 22, 1), [0, 1, 255])


def test_transparent_black_is_white_as_a_photo():
    assert (decode(encode(np.zeros((2, 2, 4), np.uint8), "PNG")) == 255).all()


@pytest.mark.parametrize("format", ["JPEG", "PNG"])
def test_too_many_pixels_are_refused_from_the_header(format, monkeypatch):
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", None)
    file = bytearray(encode(picture(8, 8), format))
    if format == "JPEG":
        struct.pack_into(">HH", file, file.index(b"\xff\xc0") + 5, 60_000, 60_000)
    else:
        struct.pack_into(">II", file, 16, 60_000, 60_000)
        struct.pack_into(">I", file, 29, zlib.crc32(file[12:29]))
    for steps in ([], [al.Resize(8)]):
        with pytest.raises(al.FormatError, match="60000 x 60000, over the limit of 178,956,970"):
            al.Compose(steps)(al.EncodedImage(file))


@pytest.mark.parametrize(
    ("file", "reason"),
    [
        (b"", "empty"),
        (b"<html>404</html>", "not an image.*<html>"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS"),
    ],
)
def test_what_is_not_an_image_says_what_it_is(file, reason):
    with pytest.raises(al.FormatError, match=reason):
        decode(file)


@pytest.mark.parametrize("options", [{}, {"progressive": True}, {"format": "PNG"}])
def test_a_file_cut_anywhere_in_its_pixels_is_an_error(options):
    file = encode(picture(160, 96), **options)
    for end in range(1, len(file) - 40, len(file) // 60):
        for steps in ([], [al.RandomCrop(8)]):
            with pytest.raises(al.FormatError):
                al.Compose(steps)(al.EncodedImage(file[:end]), np.random.default_rng(end))


@pytest.mark.filterwarnings("ignore::UserWarning:PIL", "ignore::PIL.Image.DecompressionBombWarning")
def test_a_corrupted_jpeg_gives_repeatable_pixels_or_a_format_error():
    rng, file = np.random.default_rng(0), encode(picture(160, 96), orientation=6)
    recipe, decoded = al.Compose([al.RandomResizedCrop(24)]), 0
    for seed in range(400):
        broken = bytearray(file)
        broken[rng.integers(700 if seed % 2 else len(file))] = rng.integers(256)
        try:
            first, second = (
                recipe(al.EncodedImage(broken), np.random.default_rng(1)) for _ in "ab"
            )
        except al.FormatError:
            continue
        np.testing.assert_array_equal(first, second)
        decoded += 1
    assert 100 < decoded < 400


def test_encoded_values_decode_wherever_they_sit():
    image = al.EncodedImage(encode(picture(4, 6), "PNG"))
    [batch] = al.DataLoader([{"pair": (1, {"deep": image}), "frames": [None, image]}])
    np.testing.assert_array_equal(batch["pair"][1]["deep"], [picture(4, 6)])
    np.testing.assert_array_equal(batch["frames"][0][1], picture(4, 6))
