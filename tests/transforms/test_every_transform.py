"""What holds for every built-in transform, and for recipes that combine them."""

import pickle

import numpy as np
import pytest

import aioloader as al
from tests.recipes import EVERY_TRANSFORM, multimodal
from tests.support import assert_same, encode, picture, rng

each = pytest.mark.parametrize("step", EVERY_TRANSFORM, ids=lambda step: type(step).__name__)


def test_the_list_has_every_transform():
    listed = {type(step).__name__ for step in EVERY_TRANSFORM}
    public = {name for name in al.__all__ if hasattr(getattr(al, name), "on")} - {"Transform"}
    public.remove("DropEmptyBoxes")  # it needs boxes, and has tests of its own
    public -= {"RandomClip", "UniformClip"}  # they need a video, and have tests of their own
    assert public - listed == {"Apply", "CutMix", "LogMel", "MixUp", "SpecAugment", "Tokenize"}


@each
def test_it_changes_a_copy_by_the_given_generator_alone_and_leaves_the_label(step):
    sample, before = multimodal(), np.random.get_state()[1:3]
    result = step(sample, rng(1))
    assert_same(sample, multimodal())
    assert_same(np.random.get_state()[1:3], before)
    assert_same(pickle.loads(pickle.dumps(step))(sample, rng(1)), result)
    assert result["label"] == 3
    with pytest.raises(AssertionError):
        assert_same(result, sample)


@each
def test_the_loader_gives_what_the_step_alone_gives(step):
    dataset = al.as_dataset([multimodal(seed) for seed in range(6)]).transform(step)
    for workers in (1, 3):
        [batch] = dataset.batch(6, collate_fn=list, num_workers=workers)
        for index, sample in enumerate(batch):
            np.testing.assert_equal(_comparable(sample), _comparable(dataset[index]))


def _comparable(sample):
    return {key: getattr(value, "samples", value) for key, value in sample.items()}


@pytest.mark.parametrize(
    ("call", "named"),
    [
        ("MinMaxScale(1, 1)", "low"),
        ("MinMaxScale(data_min=2, data_max=1)", "data_min"),
        ("Clip()", "low"),
        ("Clip(2, 1)", "low"),
        ("Clip(float('nan'))", "low"),
        ("OneHot(0)", "num_classes"),
        ("AddNoise()", "gaussian"),
        ("AddNoise.gaussian(0, -1)", "std"),
        ("AddNoise.uniform(1, 0)", "low"),
        ("AddNoise.snr('loud')", "db"),
        ("RandomVerticalFlip(2)", "p"),
        ("RandomRotation(-5)", "degrees"),
        ("RandomRotation((5, -5))", "degrees"),
        ("RandomRotation(5, 'lanczos')", "interpolation"),
        ("ColorJitter(-1)", "brightness"),
        ("ColorJitter(contrast=(-1, 1))", "contrast"),
        ("ColorJitter(hue=0.6)", "hue"),
        ("Grayscale(2)", "num_output_channels"),
        ("GaussianBlur(4)", "odd"),
        ("GaussianBlur(3, 0)", "sigma"),
        ("Pad((1, 2, 3))", "padding"),
        ("Pad(1, padding_mode='wrap')", "padding_mode"),
        ("RandomErasing(scale=(0.5, 2))", "scale"),
        ("RandomErasing(value='noise')", "value"),
        ("RandAugment(magnitude=31)", "magnitude"),
        ("TrivialAugmentWide(1)", "num_magnitude_bins"),
        ("RandomSolarize('half')", "threshold"),
        ("RandomGrayscale(2)", "p"),
        ("MultiView([])", "at least one"),
        ("MultiView(al.ToTensor())", "list"),
        ("MixUp(label_smoothing=2)", "label_smoothing"),
        ("MixUp(0)", "alpha"),
        ("CutMix(num_classes=0)", "num_classes"),
        ("ImageAugmentation.builder().random_rotation(15, -15)", "degrees"),
        ("Resample(0)", "rate"),
        ("PadOrTrim(-1)", "seconds"),
        ("RandomGain(3, -3)", "gain"),
        ("TimeShift(-1)", "seconds"),
        ("SpeedPerturb([0, 1])", "factors"),
        ("SpeedPerturb([])", "factors"),
        ("LogMel(n_mels=300)", "n_mels"),
        ("LogMel(f_min=300, f_max=200)", "f_max"),
        ("SpecAugment(time_share=2)", "time_share"),
        ("Tokenize('gpt2')", "tokenizer"),
        ("RandomWordDrop(1.5)", "p"),
        ("CharacterNoise(alphabet='')", "alphabet"),
        ("MaskTokens(None)", "mask_id"),
        ("RandomApply([])", "at least one"),
        ("RandomChoice([al.Add(1)], [1, 2])", "weight"),
        ("Select()", "field"),
        ("Rename(a='c', b='c')", "name"),
    ],
)
def test_a_bad_parameter_raises_at_construction_and_is_named(call, named):
    with pytest.raises((ValueError, TypeError), match=named):
        eval(f"al.{call}")


def test_one_compose_changes_each_field_of_a_multimodal_sample_and_leaves_the_label():
    tone = np.sin(2 * np.pi * 440 * np.arange(8000) / 8000).astype("f4")
    sample = {
        "image": al.EncodedImage(encode(np.full((40, 60, 3), 51, np.uint8), "PNG")),
        "audio": al.Audio(np.stack([tone, 0 * tone]), 8000),
        "text": "AB",
        "label": 7,
    }
    steps = [al.Resize(20), al.Lowercase(), al.ToMono(), al.Resample(16_000), al.ToTensor()]
    steps += [al.Tokenize(lambda text: list(text.encode())), al.Normalize(0.1, 0.5)]
    [batch] = al.as_dataset([sample] * 2).transform(al.Compose(steps)).batch(2)
    np.testing.assert_allclose(batch["image"], np.full((2, 3, 20, 30), 0.2), atol=1e-6)
    half = np.sin(2 * np.pi * 440 * np.arange(16_000) / 16_000) / 2
    np.testing.assert_allclose(batch["audio"].samples[1, 0, 500:-500], half[500:-500], atol=1e-4)
    assert (batch["text"], batch["input_ids"].tolist()) == (["ab"] * 2, [[97, 98]] * 2)
    assert (batch["audio"].sample_rate, batch["label"].tolist()) == (16_000, [7, 7])


def test_random_apply_and_choice_keep_their_odds():
    draws = rng()
    maybe, one_of = al.RandomApply(al.Add(1), 0.3), [al.Add(n) for n in range(3)]
    assert np.mean([maybe(0, draws) for _ in range(2000)]) == pytest.approx(0.3, abs=0.04)
    chosen = [int(al.RandomChoice(one_of, [1, 0, 3])(0, draws)) for _ in range(2000)]
    np.testing.assert_allclose(np.bincount(chosen) / 2000, [0.25, 0, 0.75], atol=0.04)
    assert al.RandomApply(one_of, 1).on("b")({"a": 0, "b": 0}) == {"a": 0, "b": 3}


def test_select_and_rename():
    assert al.Select(["b", "a"])({"a": 1, "b": 2, "c": 3}) == {"b": 2, "a": 1}
    assert al.Select(2, 0)(("a", "b", "c")) == ("c", "a")
    assert al.Rename(a="b", b="a")({"a": 1, "b": 2}) == {"b": 1, "a": 2}
    assert al.Rename({0: "x", 1: "label"})((5, 6)) == {"x": 5, "label": 6}
    with pytest.raises(ValueError, match="overwrite the field 'b'"):
        al.Rename(a="b")({"a": 1, "b": 2})
    with pytest.raises(al.SampleError, match=r"transform failed.*no field 'jpg'.*\['image'\]"):
        list(
            al.Stream([{"image": al.EncodedImage(encode(picture(9, 9)))}])
            .transform(al.Select("jpg"))
            .batch(1)
        )


def test_leading_select_and_rename_come_before_decoding():
    photo = al.EncodedImage(encode(picture(800, 800)))
    steps = [al.Rename(jpg="image"), al.Select("image"), al.Resize(50)]
    [batch] = (
        al.as_dataset([{"jpg": photo, "junk": al.EncodedImage(b"")}])
        .transform(al.Compose(steps))
        .batch(1)
    )
    assert_same(batch["image"][0], al.Compose(steps[2:])(photo))
    assert (batch["image"][0] != al.Compose(steps[2:], fuse=False)(photo)).any()


@pytest.mark.parametrize("form", ["pil", "torch"])
def test_torchvisions_random_transforms_draw_from_the_samples_generator(tv, torch, form):
    from torchvision.transforms import v2

    steps = [tv.RandomResizedCrop(16), v2.ColorJitter(0.5, 0.5), v2.RandomHorizontalFlip()]
    dataset = al.as_dataset([picture(40, 40)] * 24).transform(
        al.Apply(tv.Compose(steps), input=form)
    )
    before = torch.get_rng_state()
    [first], [second] = (dataset.batch(24, num_workers=workers) for workers in (1, 4))
    assert_same(first, second)
    assert len({image.tobytes() for image in first}) == 24
    assert torch.equal(before, torch.get_rng_state())


def test_a_function_that_seeds_torch_itself_is_left_to_it(torch):
    def twice(image):
        state, first = torch.get_rng_state(), torch.rand(1)
        torch.set_rng_state(state)
        return bool(first == torch.rand(1))

    assert al.Apply(twice)(picture(9, 9))
    seeded = al.Apply(lambda image: torch.randn_like(image), seed_torch=True, input="torch")
    assert_same(seeded(np.ones((2, 2)), rng()), seeded(np.ones((2, 2)), rng()))


def test_torchvision_on_a_numpy_array_is_an_error_and_not_a_step_that_does_nothing(tv):
    from torchvision.transforms import v2

    with pytest.raises(TypeError, match='input="pil"'):
        al.Apply(v2.RandomHorizontalFlip(1))(picture(9, 9))


def test_a_multiple_pads_sequences_and_not_an_images_channels():
    steps = al.Compose([al.ToTensor(), al.OneHot(10).on("label"), al.Tokenize(lambda _: [1])])
    pairs = al.synthetic.image_text_pairs(2).transform(lambda s: s | {"label": 1}).transform(steps)
    [batch] = pairs.batch(2, collate_fn=al.PadCollate(multiple_of=8))
    assert [batch[name].shape[1] for name in ("image", "label", "input_ids")] == [3, 10, 8]
