"""The C extension, against Pillow, NumPy and its own plain loops."""

import io
import os
import shutil
import subprocess
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

import aioloader as al
from aioloader.codecs import jpeg, native
from aioloader.codecs.resize import INTERPOLATIONS
from tests.support import encode, picture, rng

pytestmark = pytest.mark.skipif(native.extension is None, reason="the extension is not in use")

MANY = settings(max_examples=300)
sizes = st.integers(1, 150)


def done(source, target, box=None, filter="nearest", crop=None, affine=None, avx2=True):
    box = box or (0, 0, *target.shape[:2])
    job = native.Job(source, crop, box, INTERPOLATIONS.index(filter), target, affine)
    return native.extension.run((job,), avx2)[0]


def resampled(image, shape, box, filter, avx2=True):
    target = np.full((*shape, image.shape[2]), 77, np.uint8)
    assert done(image, target, box, filter, avx2=avx2)
    return target


def decoded(data, size, factor, edges, channels, to_the_end=False):
    top, bottom, left, right = edges
    target = np.zeros((bottom - top, right - left, channels), np.uint8)
    return target if done(data, target, crop=(*size, factor, *edges, to_the_end)) else None


@st.composite
def spans(draw, length):
    start = draw(st.integers(0, length - 1))
    return start, draw(st.integers(start + 1, length))


def check_crop(data, size, draw):
    factor, channels = draw(st.sampled_from([1, 1, 2, 4, 8])), draw(st.sampled_from([3, 3, 1]))
    height, width = (-(-side // factor) for side in size)
    whole = decoded(data, size, factor, (0, height, 0, width), channels, to_the_end=True)
    (top, bottom), (left, right) = draw(spans(height)), draw(spans(width))
    crop = decoded(data, size, factor, (top, bottom, left, right), channels, draw(st.booleans()))
    np.testing.assert_array_equal(crop, whole[top:bottom, left:right])
    if factor == 1 and channels == 3:
        np.testing.assert_array_equal(whole, Image.open(io.BytesIO(data)).convert("RGB"))


def noise(height, width, channels=3):
    return rng(height * width).integers(0, 256, (height, width, channels), np.uint8)


@MANY
@given(
    size=st.tuples(sizes, sizes),
    subsampling=st.sampled_from(["4:4:4", "4:2:2", "4:2:0", "grey"]),
    progressive=st.booleans(),
    restart=st.sampled_from([0, 0, 1, 3, 7]),
    data=st.data(),
)
def test_a_cropped_decode_equals_that_crop_of_a_whole_one(
    size, subsampling, progressive, restart, data
):
    options = {"progressive": progressive, "restart_marker_blocks": restart, "quality": 90}
    if subsampling == "grey":
        file = encode(noise(*size)[..., 0], **options)
    else:
        file = encode(noise(*size), subsampling=subsampling, **options)
    check_crop(file, size, data.draw)


@pytest.mark.parametrize("scans", [1, 2, 5])
def test_so_it_does_where_a_progressive_file_lacks_its_last_scans(scans):
    parts = encode(picture(96, 128), progressive=True).split(b"\xff\xda")
    file = b"\xff\xda".join(parts[: scans + 1]) + b"\xff\xd9"
    whole = decoded(file, (96, 128), 1, (0, 96, 0, 128), 3)
    for left in range(0, 100, 5):
        crop = decoded(file, (96, 128), 1, (35, 70, left, left + 20), 3)
        np.testing.assert_array_equal(crop, whole[35:70, left : left + 20])


@pytest.mark.skipif(not shutil.which("cjpeg"), reason="cjpeg is not installed")
@settings(max_examples=120)
@given(
    size=st.tuples(sizes, sizes),
    sampling=st.sampled_from(["1x2", "4x1", "4x2", "2x4", "3x1", "2x2,2x1,1x2", "1x1,2x2,2x2"]),
    flags=st.sampled_from(["", "-progressive", "-restart 1", "-rgb", "-grayscale"]),
    data=st.data(),
)
def test_so_it_does_with_rare_subsamplings(size, sampling, flags, data):
    command = ["cjpeg", "-sample", sampling, *flags.split()]
    made = subprocess.run(
        command, input=encode(noise(*size), "PPM"), capture_output=True, check=True
    )
    check_crop(made.stdout, size, data.draw)


@pytest.mark.parametrize("harm", ["cut", "zeroed", "another size", "no JPEG"])
def test_a_file_that_libjpeg_complains_of_fails_and_writes_nothing(harm):
    file, size = encode(picture(200, 200)), (200, 201 if harm == "another size" else 200)
    middle = len(file) // 2
    harmed = {
        "cut": file[:middle],
        "zeroed": file[:middle] + b"\xff\xd3" + file[middle:],
        "no JPEG": b"",
    }
    target = np.full((200, 200, 3), 9, np.uint8)
    assert not done(harmed.get(harm, file), target, crop=(*size, 1, 0, 200, 0, 200, True))
    assert (target == 9).all()


@st.composite
def resamplings(draw):
    height, width, channels = draw(sizes), draw(sizes), draw(st.sampled_from([1, 3]))
    top, left = draw(st.floats(0, height - 1)), draw(st.floats(0, width - 1))
    box = (
        top,
        left,
        draw(st.floats(1, max(1, height - top))),
        draw(st.floats(1, max(1, width - left))),
    )
    box = draw(st.sampled_from([box, (0, 0, height, width)]))
    return (height, width, channels), (draw(sizes), draw(sizes)), box


@MANY
@given(resamplings(), st.sampled_from(INTERPOLATIONS))
def test_avx2_gives_the_same_bits_as_the_plain_loops(case, filter):
    shape, size, box = case
    both = (resampled(noise(*shape), size, box, filter, avx2) for avx2 in (True, False))
    np.testing.assert_array_equal(*both)


@MANY
@given(resamplings(), st.sampled_from(["bilinear", "bicubic", "lanczos"]))
def test_resampling_is_within_one_level_of_pillows_in_floats(case, filter):
    shape, (height, width), (top, left, down, across) = case
    # Away from black and white, where ringing would be clipped between the two passes.
    image = noise(*shape) // 4 + 96
    corners = left, top, min(shape[1], left + across), min(shape[0], top + down)
    kernel = Image.Resampling[filter.upper()]
    planes = [Image.fromarray(plane.astype("f4")) for plane in image.transpose(2, 0, 1)]
    expected = np.stack([plane.resize((width, height), kernel, corners) for plane in planes], 2)
    found = resampled(image, (height, width), (top, left, down, across), filter)
    assert np.abs(found - expected).max() < 1.5
    assert np.abs(found - expected).mean() < 0.5 or found.size < 100


@pytest.mark.parametrize("filter", INTERPOLATIONS)
@pytest.mark.parametrize("level", [1, 128, 255])
def test_a_flat_image_stays_flat_however_far_it_shrinks(filter, level):
    image = np.full((3, 40_000, 3), level, np.uint8)
    assert (resampled(image, (7, 3), (0, 0, 3, 40_000), filter) == level).all()


@MANY
@given(
    size=st.tuples(st.integers(1, 40), st.integers(1, 40)),
    channels=st.sampled_from([(1, 1), (1, 3), (3, 3)]),
    dtype=st.sampled_from(["u1", "f2", "f4"]),
    order=st.permutations([0, 1, 2]),
    steps=st.tuples(*[st.sampled_from([1, 1, -1, 2])] * 2),
    scale=st.sampled_from([1 / 58.4, 1e-7, 300.0]),
    avx2=st.booleans(),
)
def test_any_layout_gets_what_numpy_computes_and_nothing_beside_it_is_touched(
    size, channels, dtype, order, steps, scale, avx2
):
    image = noise(*size, channels[0])
    shape = size[0] * abs(steps[0]), size[1] * abs(steps[1]), channels[1]
    memory, expected = (np.full([shape[axis] for axis in order], 5, dtype) for _ in range(2))

    def view(array):
        return array.transpose(np.argsort(order))[:: steps[0], :: steps[1]]

    scales, offsets = np.float32([scale, 2 * scale, -scale]), np.float32([-2.1, 0, 1e-6])
    floats = image * scales[: channels[1]] + offsets[: channels[1]]
    with np.errstate(over="ignore"):
        view(expected)[...] = image if dtype == "u1" else floats
    assert done(image, view(memory), affine=(*scales.tolist(), *offsets.tolist()), avx2=avx2)
    np.testing.assert_array_equal(memory, expected)


@pytest.mark.parametrize(
    "box", [(-1, 0, 4, 4), (0, 0, 0, 4), (0, 3, 4, 4), (0, 0, np.nan, 4), (np.inf, 0, 4, 4)]
)
def test_a_box_outside_the_image_fails(box):
    assert not done(noise(4, 4), np.empty((2, 2, 3), np.uint8), box, "bilinear")


@pytest.mark.parametrize(
    ("source", "target"),
    [
        (noise(4, 4)[:, ::2], np.empty((4, 2, 3), "u1")),
        (noise(4, 4).astype("i1"), np.empty((4, 4, 3), "u1")),
        (noise(4, 4, 4), np.empty((4, 4, 4), "u1")),
        (noise(4, 4), np.empty((4, 4, 3), "f8")),
        (noise(4, 4), np.empty((4, 4, 3), ">f4")),
        (noise(4, 4), np.broadcast_to(np.uint8(0), (4, 4, 3))),
    ],
)
def test_arrays_that_it_cannot_use_are_refused(source, target):
    with pytest.raises(ValueError, match=r"must be|read-only"):
        done(source, target)


def test_the_header_is_the_one_that_python_and_pillow_read_also_after_damage(monkeypatch):
    exif = Image.Exif()
    exif.update({0x010F: "a maker with a long name", 0x011A: 72.0})
    files = [encode(picture(24, 40), orientation=number) for number in range(10)]
    files += [encode(picture(24, 40), progressive=True, restart_marker_blocks=2, exif=exif)]
    for endian in "<>":
        exif.endian, exif[0x0112] = endian, 6
        files.append(encode(picture(9, 7)[..., 0], exif=exif))
    draws = rng()
    for file in files * 150:
        damaged = bytearray(file)
        for place in draws.integers(0, 200, draws.integers(1, 4)):
            damaged[place] = draws.choice([0, 1, 3, 255, draws.integers(256)])
        files.append(bytes(damaged[: draws.choice([len(file), draws.integers(700)])]))
    found = list(map(jpeg.read_header, files))
    monkeypatch.setattr(native, "extension", None)
    assert found == list(map(jpeg.read_header, files))
    assert len({header and header.orientation for header in found}) == 9


def test_files_are_read_whole_and_the_unusual_are_left_to_python(tmp_path):
    contents = {"one": b"x", os.fsdecode(b"caf\xe9"): os.urandom(300_000), "empty": b""}
    contents["large"] = bytes(9 << 20)
    for name, data in contents.items():
        (tmp_path / name).write_bytes(data)
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / "link").symlink_to("one")
    names = [*contents, "missing", "pipe", ".", "link"]
    before = os.listdir("/dev/fd")
    found = native.read_files([str(tmp_path / name) for name in names])
    assert found == [*list(contents.values())[:2], None, None, None, None, None, b"x"]
    assert os.listdir("/dev/fd") == before
    assert native.read_files([f"{tmp_path}/one\0more"]) == [None]
    assert native.read_files([]) == []


@settings(max_examples=100)
@given(
    st.sampled_from(
        [
            al.ColorJitter(0.9, 0.9, 0.9, 0.5),
            al.ColorJitter(contrast=(0, 50)),
            al.Grayscale(1),
            al.Grayscale(3),
            al.GaussianBlur((23, 5)),
            al.GaussianBlur((1, 41), 9),
        ]
    ),
    sizes,
    sizes,
    st.sampled_from([3, 3, 1]),
    st.sampled_from([1, -2]),
)
def test_colours_and_blurs_are_numpys_with_and_without_avx2(step, height, width, channels, down):
    image, extension = noise(height + 4, width, channels)[::down], native.extension
    if len(image) <= 4:  # it would look like planes
        return
    plain = SimpleNamespace(
        adjust=lambda *given: extension.adjust(*given, False),
        blur=lambda *given: extension.blur(*given, False),
    )
    results = []
    for each in (None, extension, plain):
        with mock.patch.object(native, "extension", each):
            results.append(step(image, rng(width)))
    np.testing.assert_array_equal(results[1], results[2], strict=True)
    # Only the last bit of the mean for the contrast is up to NumPy's version.
    differences = np.abs(results[0].astype(int) - results[1])
    assert differences.max() <= isinstance(step, al.ColorJitter)
    assert np.count_nonzero(differences) <= differences.size / 100


def test_colours_and_blurs_refuse_what_does_not_fit():
    image, weights, extension = noise(4, 5), np.ones(2, "f4"), native.extension
    for target, adjustments in [(image[1:], ()), (image, ((5, 1.0),)), (image, ((0, 1.0),) * 5)]:
        with pytest.raises(ValueError, match="adjustment"):
            extension.adjust(image, target.copy(), adjustments)
    with pytest.raises(ValueError, match="size"):
        extension.blur(image, image[1:].copy(), weights, weights)
    assert native.blur(image, weights[:0], weights) is None
    assert native.blur(image, weights, np.ones(5, "f4")) is None
    assert not native.adjust(image, [("hue", np.nan), ("brightness", np.nan)]).any()


def test_targets_share_a_decode_and_fail_with_it():
    data = encode(picture(80, 90))
    whole, target = decoded(data, (80, 90), 1, (0, 80, 0, 90), 3), np.zeros((10, 20, 3), np.uint8)

    def decode(data):
        return native.Job(data, (80, 90, 1, 30, 70, 8, 60, False), (0, 0, 1, 1), 0, 3)

    def part(*edges):
        return native.Job(None, edges, (0, 0, 10, 20), 0, target)

    good = part(30, 40, 32, 52)
    bad = [part(31, 41, 0, 20), part(0, 10, 33, 53), part(-1, 9, 0, 20), part(5, 5, 0, 20)]
    jobs = [good, decode(data), *bad, good, decode(data[:700]), good]
    assert native.attempt(jobs) == [False, True, *[False] * 4, True, False, False]
    np.testing.assert_array_equal(target, whole[60:70, 40:60])
