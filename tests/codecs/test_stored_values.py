"""`image_mode=None`, and valid images that are unusual."""

import io
import shutil
import subprocess

import numpy as np
import png
import pytest
from PIL import Image, PngImagePlugin

import aioloader as al
from tests.support import decode, encode, picture


def levels(dtype, channels=1, largest=None):
    limits = np.iinfo(dtype)
    rng = np.random.default_rng(0)
    return rng.integers(limits.min, largest or limits.max, (6, 10, channels), dtype, endpoint=True)


def tiff(values, **options):
    tifffile = pytest.importorskip("tifffile", reason="tifffile is not installed")
    tifffile.imwrite(file := io.BytesIO(), values.squeeze(), **options)
    return file.getvalue()


def test_every_png_of_the_suite_gives_its_stored_values(data):
    paths = sorted((data / "pngsuite").glob("*.png"))
    assert len(paths) > 150
    for path in paths:
        width, height, rows, _ = png.Reader(bytes=path.read_bytes()).read()
        stored = np.array([list(row) for row in rows]).reshape(height, width, -1)
        np.testing.assert_array_equal(decode(path.read_bytes(), None), stored, path.name)


def test_sixteen_bit_colour_keeps_its_values_through_a_crop():
    stored, file = levels(np.uint16, 3), io.BytesIO()
    png.Writer(10, 6, greyscale=False, bitdepth=16).write(file, stored.reshape(6, -1).tolist())
    cropped = al.Compose([al.CenterCrop(4)])(al.EncodedImage(file.getvalue(), None))
    np.testing.assert_array_equal(cropped, stored[1:5, 3:7], strict=True)


@pytest.mark.parametrize("byteorder", "<>")
@pytest.mark.parametrize("compression", [None, "zlib"])
def test_a_tiff_gives_its_stored_values_or_says_what_is_unsupported(byteorder, compression):
    rgb, planes = {"photometric": "rgb"}, {"photometric": "rgb", "planarconfig": "separate"}
    decoded = [
        *((levels(dtype), {}) for dtype in (np.int8, np.uint16, np.int16, np.int32)),
        (levels(np.int16).astype(np.float32), {}),
        (levels(np.uint8), {"photometric": "miniswhite"}),
        (levels(np.uint8, 1, 1).astype(bool), {"photometric": "miniswhite"}),
        (levels(np.uint16, 3), rgb),
        (levels(np.uint16, 4), rgb),
        *[(levels(np.uint32), {})] * (byteorder == "<"),
    ]
    for values, options in decoded:
        file = tiff(values, byteorder=byteorder, compression=compression, **options)
        np.testing.assert_array_equal(decode(file, None), values)
    refused = [
        (levels(np.uint8, 3).astype(np.float32), rgb, "3 channels of 32-bit floats"),
        (levels(np.uint8).astype(np.float64), {}, "64-bit floats"),
        (levels(np.uint16, 3).transpose(2, 0, 1), planes, "in planes"),
        (levels(np.uint8, 4), {**rgb, "extrasamples": ["unspecified"]}, "extra channels"),
        (levels(np.uint8, 4), {**rgb, "extrasamples": ["assocalpha"]}, "premultiplied"),
    ]
    for values, options, reason in refused:
        with pytest.raises(al.FormatError, match=reason):
            decode(tiff(values, byteorder=byteorder, compression=compression, **options), None)


def test_negative_values_are_not_wrapped_into_a_photo():
    with pytest.raises(al.FormatError, match="image_mode=None"):
        decode(tiff(levels(np.int8)))


@pytest.mark.parametrize("largest", [3, 100, 255, 1023, 65535])
@pytest.mark.parametrize(("start", "channels"), [(b"P5", 1), (b"P6", 3)])
def test_a_pnm_gives_its_stored_values(start, channels, largest):
    values = levels(np.uint16, channels, largest)
    pixels = values.astype(">u2" if largest > 255 else "u1").tobytes()
    found = decode(b"%s 10 6 %d\n%s" % (start, largest, pixels), None)
    np.testing.assert_array_equal(found, values)


def by_ffmpeg(values, layout, options, path):
    if not shutil.which("ffmpeg"):
        pytest.skip("ffmpeg is not installed")
    command = f"ffmpeg -f rawvideo -pix_fmt {layout} -s 10x6 -i - {options} {path}".split()
    subprocess.run(command, input=values.tobytes(), capture_output=True, check=True)
    return path.read_bytes()


def test_twelve_bit_jpeg_2000_gives_its_stored_values(tmp_path):
    values = levels(np.uint16, 1, 4095)
    file = by_ffmpeg(values, "gray12le", "-c:v libopenjpeg -numresolution 1", tmp_path / "a.jp2")
    np.testing.assert_array_equal(decode(file, None), values, strict=True)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("a.jp2", "-c:v libopenjpeg -numresolution 1"),
        ("a.avif", "-pix_fmt yuv444p10le"),
        ("a.bmp", "-pix_fmt rgb565le"),
    ],
)
def test_values_that_can_only_be_converted_say_so(name, options, tmp_path):
    file = by_ffmpeg(levels(np.uint16, 3), "rgb48le", options, tmp_path / name)
    assert decode(file).shape == (6, 10, 3)
    with pytest.raises(al.FormatError, match=r"stored values of an? .* can't be read"):
        decode(file, None)


def test_a_png_with_a_large_profile_and_notes_decodes_upright():
    notes = PngImagePlugin.PngInfo()
    notes.add_itxt("XML:com.adobe.xmp", " " * 1_500_000 + 'tiff:Orientation="3"', zip=True)
    notes.add_text("Comment", " " * 1_500_000, zip=True)
    file = encode(picture(4, 6), "PNG", icc_profile=bytes(1_500_000), pnginfo=notes)
    np.testing.assert_array_equal(decode(file), picture(4, 6)[::-1, ::-1])
    assert decode(encode(Image.new("L", (2, 2), 7), "PNG", pnginfo=notes), None).sum() == 28


def test_unsupported_kinds_of_image_are_named():
    file = bytearray(encode(picture(8, 8)))
    frame = file.index(b"\xff\xc0")
    file[frame + 1], file[frame + 4] = 0xC1, 12
    heic = b"\0\0\0\x18ftypheic\0\0\0\0mif1heic"
    for unsupported, name in ((file, "12-bit JPEG"), (heic, "HEIC"), (b"\xff\x0a..", "JPEG XL")):
        with pytest.raises(al.FormatError, match=f"{name} .*not supported"):
            decode(unsupported)
