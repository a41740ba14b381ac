"""Damage fails a sample, and untidiness doesn't."""

import ctypes
import io
import platform
import re
import shutil
import subprocess
from urllib.parse import quote

import numpy as np
import pytest
from PIL import Image, ImageFile

import aioloader as al
from tests.ingesting import statuses, write_list
from tests.support import decode, encode

pytestmark = pytest.mark.filterwarnings(
    "ignore::UserWarning:PIL", "ignore::PIL.Image.DecompressionBombWarning"
)

NOISE = np.random.default_rng(0).integers(0, 256, (320, 200, 3), np.uint8)
END = b"\xff\xd9"
JPEGS = {
    "baseline": encode(NOISE),
    "grey": encode(NOISE[..., 0]),
    "progressive": encode(NOISE, progressive=True),
    "restarts": encode(NOISE, restart_marker_blocks=5),
    "cmyk": encode(Image.fromarray(NOISE).convert("CMYK")),
}
PATHS = (al.Compose([]), al.Compose([al.Resize(16)]), al.Compose([al.CenterCrop(100)]))
M_PERTURB = -6


@pytest.fixture(params=[False, True], ids=["strict Pillow", "lenient Pillow"])
def any_pillow(request, monkeypatch):
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", request.param)


def edited(file, *changes):
    file = bytearray(file)
    for place, value in changes:
        file[place] = value
    return bytes(file)


def test_a_broken_table_after_a_harmless_warning_is_an_error(any_pillow):
    file = JPEGS["baseline"]
    broken_table = file.index(b"\xff\xc4") + 21, 200
    for harmless in ((file.index(b"\xff\xda") + 12, 0), (11, 2)):
        for path in PATHS:
            with pytest.raises(al.FormatError, match="Huffman table"):
                path(al.EncodedImage(edited(file, harmless, broken_table)))


@pytest.mark.parametrize("kind", JPEGS)
def test_a_jpeg_with_a_piece_zeroed_missing_or_cut_off_is_an_error(kind, any_pillow):
    file = JPEGS[kind]
    start, rest = file[: len(file) // 3], file[len(file) // 3 + 4096 :]
    for damaged in (start + bytes(4096) + rest, start + rest, start + END, start):
        for path in PATHS[:2]:
            with pytest.raises(al.FormatError, match="truncated or damaged"):
                path(al.EncodedImage(damaged))
    with pytest.raises(al.FormatError, match="truncated or damaged"):
        PATHS[2](al.EncodedImage(start + END))


@pytest.mark.parametrize("size", [None, 64])
async def test_ingest_finds_damage_in_the_last_rows(size, serve, tmp_path):
    files = {f"{kind} whole": file for kind, file in JPEGS.items()}
    files |= {f"{kind} cut": file[:-300] + END for kind, file in JPEGS.items()}
    server = serve(files)
    urls = [f"{server.url}/{quote(name)}" for name in files]
    source = write_list(tmp_path / "list.csv", urls)
    await al.ingest(source, tmp_path / "out", allow_private=True, size=size)
    found = [status for _, status in statuses(tmp_path / "out")]
    assert found == ["ok"] * len(JPEGS) + ["damaged_image"] * len(JPEGS)


def test_a_crop_fails_for_damage_between_restart_markers_above_it():
    file = JPEGS["restarts"]
    for found in list(re.finditer(rb"\xff[\xd0-\xd7]", file))[:16]:
        damaged = file[: found.start() - 200] + b"\x55" * 600 + file[found.start() :]
        with pytest.raises(al.FormatError):
            PATHS[2](al.EncodedImage(damaged))


@pytest.mark.parametrize("kind", JPEGS)
def test_an_untidy_jpeg_gives_the_same_pixels(kind, any_pillow):
    file = JPEGS[kind]
    untidy = [
        file + b"trailing bytes",
        file[:-2] + b"stray bytes here" + END,
        file[:-2] + bytes(3000) + END,
        file.replace(b"\xff\xdb\0", b"stray\xff\xdb\0", 1),
        file.replace(b"\xff\xc4\0", b"twelve strays\xff\xc4\0"),  # between scans too
        file.replace(b"JFIF\0\1", b"JFIF\0\2"),
        file[:2] + b"\xff\xe2\0\x12ICC_PROFILE\0\7\1ab" + file[2:],
        file.replace(b"\0\x3f\0", b"\0\0\0", kind != "progressive"),
    ]
    for path in (PATHS[0], PATHS[2]):
        for other in untidy:
            np.testing.assert_array_equal(path(al.EncodedImage(other)), path(al.EncodedImage(file)))


@pytest.mark.parametrize("options", ["-sample 3x1", "-sample 1x4", "-sample 2x2,2x1,1x1"])
def test_a_jpeg_with_rare_subsampling_decodes_unless_it_is_cut(options, any_pillow):
    if not shutil.which("cjpeg"):
        pytest.skip("cjpeg is not installed")
    command = ["cjpeg", *options.split()]
    file = subprocess.run(command, input=encode(NOISE, "PPM"), capture_output=True).stdout
    np.testing.assert_array_equal(decode(file), Image.open(io.BytesIO(file)))
    with pytest.raises(al.FormatError, match="truncated or damaged"):
        decode(file[: len(file) // 2] + END)


@pytest.mark.parametrize("format", ["PNG", "GIF", "BMP", "TIFF", "PPM", "WEBP", "JPEG2000", "AVIF"])
def test_a_cut_image_of_any_format_is_an_error(format, any_pillow):
    file = encode(NOISE[:64, :64], format)
    assert decode(file).shape == (64, 64, 3)
    with pytest.raises(al.FormatError):
        decode(file[: len(file) * 2 // 3])


def test_a_flipped_bit_in_a_pngs_pixels_is_an_error(any_pillow):
    file = encode(NOISE[:40, :40] // 64, "PNG")
    for place in range(41, len(file) - 12, 7):
        with pytest.raises(al.FormatError):
            decode(edited(file, (place, file[place] ^ 4)))


def damage(file, rng):
    """Random bytes in the tables and scan headers, and often something worse in a scan."""
    file = bytearray(file)
    segments = [found.start() for found in re.finditer(rb"\xff[\xc4\xda\xdb\xdd]\0", file)]
    for start in rng.choice(segments, rng.integers(4)):
        size = file[start + 3] + 2
        file[min(start + rng.integers(size), len(file) - 1)] = rng.integers(256)
    if rng.random() < 0.3:
        file = file.replace(b"JFIF\0\1", b"JFIF\0\2", 1)  # which libjpeg only warns of
    at, size = rng.integers(segments[0], len(file)), rng.integers(1, 4096)
    match rng.integers(8):
        case 0:
            file[at] ^= 1 << rng.integers(8)
        case 1:
            file[at : at + size] = bytes(size)
        case 2:
            del file[at : at + size]
        case 3:
            file[at:] = END
    return al.EncodedImage(file)


@pytest.mark.timeout(1800)
@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="it has glibc fill new memory")
def test_no_damage_to_a_real_jpeg_gives_a_pixel_that_was_not_written(data, request, monkeypatch):
    """Unwritten pixels differ with what new memory is filled with. Those that a lenient Pillow
    leaves black are an error to a strict one."""
    mallopt = ctypes.CDLL(None).mallopt

    def outcome(path, image, seed, filling, lenient):
        monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", lenient)
        mallopt(M_PERTURB, filling)
        try:
            return path(image, np.random.default_rng(seed)).tobytes()
        except al.FormatError:
            return None
        finally:
            mallopt(M_PERTURB, 0)

    photos, trials = sorted((data / "photos").glob("*/*")), 5000
    if not request.config.option.thorough:
        trials = 200
    paths = al.Compose([]), al.Compose([al.RandomResizedCrop(48)])
    unwritten, decoded = [], 0
    for seed in range(trials):
        rng = np.random.default_rng(seed)
        file = photos[rng.integers(len(photos))].read_bytes()
        if seed % 3 == 0:
            file = encode(Image.open(io.BytesIO(file)), progressive=True)
        image = damage(file, rng)
        for number, path in enumerate(paths):
            first = outcome(path, image, seed, 0x55, lenient=False)
            decoded += first is not None
            if first != outcome(path, image, seed, 0xAA, lenient=True):
                unwritten.append((seed, number))
    assert unwritten == []
    assert 0.1 < decoded / (2 * trials) < 0.9
