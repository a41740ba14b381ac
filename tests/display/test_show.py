import base64
import collections
import html
import io
import re

import numpy as np
import pytest
import soundfile
from PIL import Image

import aioloader as al
from tests.support import encode, grey_levels, picture, run_script

PHOTOS = np.stack([picture(20, 24, seed) for seed in range(5)])
UNIT = PHOTOS.transpose(0, 3, 1, 2).astype(np.float32) / 255
TONE = (0.5 * np.sin(np.arange(800, dtype=np.float32) / 5))[None]


def embedded(figure, kind):
    found = re.findall(rf'src="data:{kind}/\w+;base64,([^"]*)"', figure._repr_html_())
    return [io.BytesIO(base64.b64decode(text)) for text in found]


def images(figure):
    return [np.asarray(Image.open(file)) for file in embedded(figure, "image")]


def sounds(figure):
    return [soundfile.read(file, always_2d=True) for file in embedded(figure, "audio")]


def captions(figure):
    found = re.findall(r"<figcaption[^>]*>([^<]*)</figcaption>", figure._repr_html_())
    return list(map(html.unescape, found))


def normalised(mean, std):
    return (UNIT - np.reshape(mean, (-1, 1, 1))) / np.reshape(std, (-1, 1, 1))


BATCHES = {
    "uint8 HWC": PHOTOS,
    "uint8 CHW": PHOTOS.transpose(0, 3, 1, 2),
    "float CHW": UNIT,
    "float HWC to 255": PHOTOS.astype(np.float64),
    "ImageNet": normalised(al.IMAGENET_MEAN, al.IMAGENET_STD),
    "-1 to 1": normalised(0.5, 0.5),
    "dict": {"boxes": np.ones((5, 7, 4)), "image": UNIT},
    "other name": {"features": np.ones((5, 9)), "photo": UNIT},
    "nested": {"inputs": {"image": UNIT}},
    "tuple": (UNIT, np.arange(5)),
    "named tuple": collections.namedtuple("Pair", "photo label")(UNIT, np.arange(5)),
    "torch's list": [UNIT, np.arange(5)],
    "samples": [{"image": photo, "label": 1} for photo in PHOTOS],
    "Pillow": list(map(Image.fromarray, PHOTOS)),
    "encoded": [al.EncodedImage(encode(photo, "PNG")) for photo in PHOTOS],
}


@pytest.mark.parametrize("name", BATCHES)
def test_every_form_of_batch_gives_back_the_photos(name):
    np.testing.assert_array_equal(images(al.show(BATCHES[name])), PHOTOS)


@pytest.mark.parametrize("sample", [PHOTOS[0], UNIT[0], (UNIT[0], 3), {"image": UNIT[0]}])
def test_one_sample_is_one_image(sample):
    np.testing.assert_array_equal(images(al.show(sample)), PHOTOS[:1])


def test_grey_images_in_each_layout():
    grey = PHOTOS[..., 0]
    for batch in grey, grey[..., None], grey[:, None] / 255, list(grey):
        np.testing.assert_array_equal(images(al.show(batch)), grey)
    np.testing.assert_array_equal(images(al.show((grey[0], 7))), grey[:1])
    np.testing.assert_array_equal(images(al.show((grey[:3], np.arange(3)))), grey[:3])


def test_a_given_normalisation_is_undone_and_an_unknown_one_is_stretched():
    mean, std = (0.1, 0.7, 0.4), (0.05, 0.1, 0.2)
    np.testing.assert_array_equal(
        images(al.show(normalised(mean, std), mean=mean, std=std)), PHOTOS
    )
    stretched = al.show(np.array([[-50.0, 0], [50, np.nan]]))
    assert images(stretched)[0].tolist() == [[0, 128], [255, 0]]
    assert "from -50 to 50; some values are NaN" in stretched._repr_html_()


def test_torch_tensors(torch):
    tensor = torch.tensor(UNIT, requires_grad=True)
    figure = al.show({"image": tensor * 1, "label": torch.arange(5)}, classes=list("abcde"))
    np.testing.assert_array_equal(images(figure), PHOTOS)
    assert captions(figure) == list("abcde")
    assert grey_levels(images(al.show(tensor.bfloat16())), PHOTOS) < 1
    batch = {"audio": al.Audio(torch.tensor(TONE[None]), 8000), "audio_lengths": torch.tensor([9])}
    np.testing.assert_allclose(sounds(al.show(batch))[0][0].T, TONE[:, :9], atol=1e-4)


def test_jax_arrays():
    code = """
        import jax.numpy as jnp
        print(al.show((jnp.ones((5, 3, 8, 8), jnp.bfloat16), jnp.arange(5))))
        print(al.show(al.Audio(jnp.zeros((2, 1, 80)), 8000)))
        """
    pytest.importorskip("jax", reason="JAX is not installed")
    assert run_script(code, JAX_PLATFORMS="cpu") == "<Figure: 5 images>\n<Figure: 2 clips>\n"


def test_ragged_images_keep_their_proportions_and_large_ones_shrink():
    figure = al.show([picture(400, 200), picture(10, 30)], size=100)
    assert [image.shape for image in images(figure)] == [(100, 50, 3), (10, 30, 3)]


def test_only_so_many_are_drawn():
    many = np.broadcast_to(PHOTOS[0], (10**6, *PHOTOS[0].shape))
    assert repr(al.show(many)) == "<Figure: 32 of 1,000,000 images>"
    assert len(images(al.show(many, limit=40))) == 40
    assert len(sounds(al.show(al.Audio(np.zeros((20, 1, 80), np.float32), 8000)))) == 8
    assert len(sounds(al.show(al.Audio(np.zeros((1, 31 * 8000)), 8000)))[0][0]) == 30 * 8000


def test_fields_are_drawn_side_by_side():
    masks = (PHOTOS[..., 0] > 128).astype(np.int64)
    drawn = images(al.show({"image": UNIT, "mask": masks}, field=["image", "mask"]))
    np.testing.assert_array_equal(drawn[::2], PHOTOS)
    np.testing.assert_array_equal(drawn[1::2], masks * 255)


def test_captions_come_from_labels_and_text():
    batch = {"image": UNIT[:2], "label": np.array([1, -1]), "text": ["a", None], "url": ["s", "s"]}
    assert captions(al.show(batch)) == ["1\na", "-1"]
    assert captions(al.show(batch, classes=["cat", "dog"])) == ["dog\na", "-1"]
    assert captions(al.show(batch, captions="url")) == ["s", "s"]
    assert captions(al.show(batch, captions=np.array([0, 1]), classes={0: "x"})) == ["x", "1"]
    mixed = UNIT[:2], np.array([[0.25, 0.75], [1, 0]])
    assert captions(al.show(mixed, classes=["cat", "dog"])) == ["dog (75%), cat (25%)", "cat"]


def test_captions_are_escaped(tmp_path):
    text = '</figure><script>alert("&")</script>'
    figure = al.show(
        {"image": UNIT[:1], "label": [0], "caption": [text + "\udcff"]}, classes=[text]
    )
    assert captions(figure) == [f"{text}\n{text}?"]
    figure.save(tmp_path / "grid.html")
    assert "<script" not in (tmp_path / "grid.html").read_text("utf-8")


def test_padded_clips_play_at_their_own_lengths():
    clips = [{"audio": al.Audio(TONE[:, :length], 8000), "label": 4} for length in (800, 300, 0)]
    figure = al.show(al.PadCollate()(clips))
    assert captions(figure) == ["4"] * 3
    for (played, rate), clip in zip(sounds(figure), clips, strict=True):
        assert rate == 8000
        np.testing.assert_allclose(played.T, clip["audio"].samples, atol=1e-4)


def test_an_array_plays_given_its_rate_and_loud_sound_does_not_wrap():
    [(played, rate)] = sounds(al.show(np.concatenate([TONE, -TONE]) * 8, sample_rate=22_050))
    assert rate == 22_050
    np.testing.assert_allclose(played.T, np.concatenate([TONE, -TONE]) * 2, atol=1e-3)


def test_a_script_saves_what_a_notebook_would_show(tmp_path, capsys):
    al.show(UNIT, size=24, columns=5).save(tmp_path / "grid.png")
    with Image.open(tmp_path / "grid.png") as sheet:
        np.testing.assert_array_equal(np.asarray(sheet)[6:26, 36:60], PHOTOS[1])
    al.show(al.Audio(TONE, 8000)).save(tmp_path / "clip.wav")
    np.testing.assert_allclose(soundfile.read(tmp_path / "clip.wav")[0], TONE[0], atol=1e-4)
    with pytest.raises(ValueError, match=r"\.html, \.wav"):
        al.show(al.Audio(TONE, 8000)).save(tmp_path / "clip.png")
    assert capsys.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("batch", "options", "message"),
    [
        ({"features": np.ones((8, 20), np.float32)}, {}, r"'features': float32 \(8, 20\)"),
        ((np.ones((8, 20)), np.arange(8)), {}, "no image or audio"),
        ({"audio": np.ones((8, 1, 800))}, {}, "sample_rate="),
        (np.ones((2, 5, 8, 8)), {}, "1, 3 or 4 channels"),
        ("photo.jpg", {}, "no image or audio in str"),
        (["a", "b"], {}, "no image or audio"),
        (al.synthetic.images(4).batch(2), {}, "peek"),
        ([], {}, "empty"),
        (PHOTOS[:0], {}, "empty"),
        (np.ones((4, 4), complex), {}, "complex128"),
        ({"image": UNIT}, {"field": "mask"}, "no field 'mask'"),
        (UNIT, {"captions": ["one"]}, "5 samples, but 1 captions"),
        (UNIT, {"mean": 0.5}, "both mean and std"),
        (UNIT, {"mean": (0, 0), "std": (1, 1)}, "3 channels"),
        (UNIT, {"limit": 0}, "limit"),
    ],
)
def test_what_cannot_be_drawn_is_a_clear_error(batch, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        al.show(batch, **options)


def test_importing_the_package_loads_nothing_for_drawing():
    code = "print({'PIL.ImageDraw', 'IPython', 'wave'} & set(sys.modules))"
    assert run_script(code) == "set()\n"
