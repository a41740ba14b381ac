"""Image augmentation against torchvision. Differences are in grey levels, of 255."""

import itertools
from collections import Counter

import numpy as np
import pytest
from PIL import Image

import aioloader as al
from tests.support import assert_same, grey_levels, picture, rng

PHOTO = picture(61, 84)


def as_pil(image):
    return Image.fromarray(image[..., 0] if image.shape[2] == 1 else image)


def pixels(image):
    return np.atleast_3d(np.asarray(image))


def worst(first, second):
    assert first.shape == second.shape
    return np.abs(first.astype(float) - second).max()


@pytest.mark.parametrize("image", [PHOTO, PHOTO[..., :1]], ids=["RGB", "grey"])
@pytest.mark.parametrize(
    ("name", "options", "tolerance"),
    [
        ("RandomVerticalFlip", {"p": 1}, 0),
        ("RandomVerticalFlip", {"p": 0}, 0),
        ("Pad", {"padding": (1, 2, 3, 4), "fill": 77}, 0),
        *[
            ("Pad", {"padding": (3, 5), "padding_mode": m}, 0)
            for m in ("edge", "reflect", "symmetric")
        ],
        ("Grayscale", {}, 1),
        ("Grayscale", {"num_output_channels": 3}, 1),
        *[("RandomGrayscale", {"p": p}, p) for p in (0, 1)],
        *[("RandomSolarize", {"threshold": t, "p": 1}, 0) for t in (0, 100, 100.5, 255, 256)],
        ("RandomSolarize", {"threshold": 0, "p": 0}, 0),
        ("GaussianBlur", {"kernel_size": (9, 3), "sigma": 1.7}, 1),
        ("GaussianBlur", {"kernel_size": 23, "sigma": 0.4}, 1),
        ("RandomRotation", {"degrees": (13, 13)}, 0),
        ("RandomRotation", {"degrees": (-70, -70), "center": (10, 20), "fill": 200}, 0),
        *[("RandomRotation", {"degrees": (a, a), "expand": True}, 0) for a in (33, 90, 180, -120)],
        *[
            ("ColorJitter", {name: (factor, factor)}, 1)
            for name in ("brightness", "contrast", "saturation")
            for factor in (0.3, 1.6)
        ],
    ],
)
def test_it_matches_torchvision(tv, name, options, tolerance, image):
    result = getattr(al, name)(**options)(image)
    assert worst(result, pixels(getattr(tv, name)(**options)(as_pil(image)))) <= tolerance
    assert (result.dtype, result.flags.writeable) == (np.uint8, True)
    assert not np.shares_memory(result, image)


@pytest.mark.parametrize("image", [PHOTO, PHOTO[..., :1]], ids=["RGB", "grey"])
def test_a_smooth_rotation_matches_torchvision(tv, image):
    options = {"degrees": (25, 25), "interpolation": tv.InterpolationMode.BILINEAR}
    expected = pixels(tv.RandomRotation(**options)(as_pil(image)))
    assert worst(al.RandomRotation(**options)(image), expected) <= 1


@pytest.mark.parametrize("turns", [-0.5, -0.31, -0.02, 0.1, 1 / 6, 0.5])
def test_hue_matches_torchvisions_exact_hsv(tv, torch, turns):
    """Its path for Pillow images rounds hue to 8 bits, so the one for floats is the reference."""
    colours = np.array(list(itertools.product(range(0, 256, 15), repeat=3)), np.uint8)
    image = colours.reshape(18, -1, 3)
    turned = tv.functional.adjust_hue(torch.tensor(image / 255).permute(2, 0, 1), turns)
    expected, step = turned.permute(1, 2, 0).numpy(), al.ColorJitter(hue=(turns, turns))
    assert worst(step(image), expected * 255) <= 0.75
    assert worst(step(image.astype("f4") / 255), expected) <= 1e-5


def test_a_whole_jitter_is_torchvisions_steps_in_each_of_their_orders(tv, torch):
    amounts = {"brightness": 1.5, "contrast": 0.6, "saturation": 1.8, "hue": 0.2}
    candidates = []
    for order in itertools.permutations(amounts):
        image = torch.tensor(PHOTO / 255).permute(2, 0, 1)
        for name in order:
            image = getattr(tv.functional, f"adjust_{name}")(image, amounts[name])
        candidates.append(image.permute(1, 2, 0).numpy() * 255)
    step, seen = al.ColorJitter(**{name: (a, a) for name, a in amounts.items()}), set()
    for seed in range(100):
        result = step(PHOTO, rng(seed))
        differences = [grey_levels(result, candidate) for candidate in candidates]
        assert min(differences) < 1
        seen.add(np.argmin(differences))
    assert len(seen) > 15


def test_jitter_keeps_alpha_and_refuses_normalised_floats():
    image = np.dstack([PHOTO, PHOTO[..., 0]])
    assert_same(al.ColorJitter(0.5, 0.5, 0.5, 0.2)(image)[..., 3], PHOTO[..., 0])
    with pytest.raises(ValueError, match=r"floats in \[0, 1\]"):
        al.ColorJitter(0.5)(PHOTO.astype("f4"))


@pytest.mark.parametrize("magnitude", [9, 30])
def test_each_rand_augment_operation_is_one_of_torchvisions(tv, torch, magnitude):
    theirs, ours = tv.RandAugment(1, magnitude), al.RandAugment(1, magnitude)
    torch.manual_seed(0)
    expected = {pixels(theirs(as_pil(PHOTO))).tobytes() for _ in range(400)}
    found = {ours(PHOTO, rng(seed)).tobytes() for seed in range(400)}
    assert len(found) == len(expected) > 20
    for result in found:
        levels = [grey_levels(*(np.frombuffer(one, "u1") for one in (result, e))) for e in expected]
        assert min(levels) <= 0.5


def test_each_trivial_augment_operation_is_one_of_torchvisions(tv, torch):
    from torchvision.transforms import v2

    theirs, ours = v2.TrivialAugmentWide(3, fill=9), al.TrivialAugmentWide(3, fill=9)
    torch.manual_seed(0)
    expected = Counter(pixels(theirs(as_pil(PHOTO))).tobytes() for _ in range(1000))
    found = Counter(ours(PHOTO, rng(seed)).tobytes() for seed in range(1000))
    assert len(found) == len(expected) > 40
    for result in found:
        levels = [grey_levels(*(np.frombuffer(one, "u1") for one in (result, e))) for e in expected]
        assert min(levels) <= 0.5
    assert found[PHOTO.tobytes()] == pytest.approx(expected[PHOTO.tobytes()], abs=70)


@pytest.mark.parametrize(("dtype", "white"), [("f4", 1), ("u2", 65535), ("u1", 255)])
def test_solarizing_and_greying_keep_the_dtype_and_alpha(dtype, white):
    image = (rng().random((9, 7, 4)) * white).astype(dtype)
    colours, threshold = image[..., :3], white * 0.3
    expected = np.dstack([np.where(colours >= threshold, white - colours, colours), image[..., 3]])
    assert_same(al.RandomSolarize(threshold, 1)(image), expected)
    assert_same(al.RandomSolarize(threshold, 1)(image[..., 0]), expected[..., 0])
    assert_same(al.RandomGrayscale(1)(image), np.dstack([al.Grayscale(3)(image), image[..., 3]]))


def test_a_threshold_meant_for_bytes_is_refused_on_floats():
    with pytest.raises(ValueError, match=r"threshold 128.*\[0, 1\]"):
        al.RandomSolarize(128, p=0)(PHOTO / 255)


def test_erasing_draws_rectangles_as_torchvision_does_in_either_layout(tv, torch):
    def traits(image):
        rows, columns = (np.flatnonzero((image[0] == 0).any(axis)) for axis in (1, 0))
        assert (image == 0).sum() == 3 * len(rows) * len(columns)
        return [len(rows), len(columns), rows[0], columns[0]] if len(rows) else [0] * 4

    torch.manual_seed(0)
    ones, step = np.ones((3, 40, 60), "f4"), al.RandomErasing(0.7)
    expected = [traits(tv.RandomErasing(0.7)(torch.tensor(ones)).numpy()) for _ in range(2000)]
    found = [traits(step(ones, rng(seed))) for seed in range(2000)]
    for summary in (np.mean, np.std):
        np.testing.assert_allclose(summary(found, axis=0), summary(expected, axis=0), atol=1.2)
    assert_same(step(ones.transpose(1, 2, 0), rng(3)), step(ones, rng(3)).transpose(1, 2, 0))


@pytest.mark.parametrize("dtype", ["u1", "i8", "?"])
@pytest.mark.parametrize(
    "step",
    [
        al.RandomRotation(40, expand=True),
        al.RandomVerticalFlip(1),
        al.Pad(4),
        al.RandomApply([al.RandomRotation(30), al.RandomCrop(30)], 1),
        al.ImageAugmentation.builder().random_crop(40, 50).random_rotation(-15, 15).build(),
    ],
)
def test_a_mask_moves_with_its_image(step, dtype):
    sample = {"photo": PHOTO, "mask": PHOTO[..., 0].astype(dtype)}
    result = step.on("photo", mask="mask")(sample, rng())
    assert_same(result["mask"], result["photo"][..., 0].astype(dtype))


def test_a_mask_is_never_blended_painted_or_recoloured():
    mask = rng().choice([0, 7, 2**40], PHOTO.shape[:2])
    steps = [al.RandomRotation(30, "bicubic", fill=9), al.RandAugment(5, 20, fill=9), al.Pad(2, 9)]
    steps = al.Compose([*steps, al.ColorJitter(0.5), al.GaussianBlur(5)]).on("image", mask="mask")
    for seed in range(10):
        result = steps({"image": PHOTO, "mask": mask}, rng(seed))
        assert set(result["mask"].flat) == {0, 7, 2**40}
    moved = [al.RandAugment(1).on(0, mask=1)((PHOTO, PHOTO), rng(seed)) for seed in range(60)]
    warped = [(image, mask) for image, mask in moved if (mask != PHOTO).any()]
    assert len(warped) > 10
    assert all((image == mask).all() for image, mask in warped)


def test_the_builder_makes_the_same_chain_as_the_classes():
    mean, std = al.IMAGENET_MEAN, al.IMAGENET_STD
    start = al.ImageAugmentation.builder().random_crop(32, 48).random_horizontal_flip(0.5)
    built = start.random_rotation(-15, 15).color_jitter(0.2, 0.2, 0.2, 0.1).normalize(mean, std)
    steps = [al.RandomCrop((32, 48)), al.RandomHorizontalFlip(), al.RandomRotation(15)]
    steps += [al.ColorJitter(0.2, 0.2, 0.2, 0.1), al.ToTensor(), al.Normalize(mean, std)]
    result = built.build()({"image": PHOTO, "features": np.ones(3)}, rng())
    assert_same(result, {"image": al.Compose(steps)(PHOTO, rng()), "features": np.ones(3)})
    assert start.build()(PHOTO).dtype == np.uint8
    assert start.to_tensor().normalize(mean, std).build()(PHOTO).shape == (3, 32, 48)


def test_mixup_matches_torchvision_at_the_same_weight(tv, torch):
    from torchvision.transforms import v2

    images, labels = rng().random((4, 3, 8, 8), "f4"), np.arange(4)
    mixed, soft = al.MixUp(num_classes=5)((images, labels), rng())
    theirs = v2.MixUp(num_classes=5)
    theirs.make_params = lambda _: {"lam": float(soft[0, 0])}
    expected = theirs(torch.tensor(images), torch.tensor(labels))
    for ours, reference in zip((mixed, soft), expected, strict=True):
        np.testing.assert_allclose(ours, reference.numpy(), atol=1e-6, strict=True)


@pytest.mark.parametrize("name", ["MixUp", "CutMix"])
def test_the_weights_of_a_mix_are_spread_as_torchvisions(tv, torch, name):
    from torchvision.transforms import v2

    torch.manual_seed(0)
    batch, options = (
        (np.zeros((2, 1, 20, 30), "f4"), np.arange(2)),
        {"alpha": 0.4, "num_classes": 2},
    )
    ours, theirs = getattr(al, name)(**options), getattr(v2, name)(**options)
    found = [ours(batch, rng(seed))[1][0, 0] for seed in range(1500)]
    expected = [float(theirs(*map(torch.tensor, batch))[1][0, 0]) for _ in range(1500)]
    for summary in (np.mean, np.std):
        assert summary(found) == pytest.approx(summary(expected), abs=0.04)


@pytest.mark.parametrize("shape", [(3, 20, 30), (20, 30, 3), (20, 30)])
def test_each_mixed_label_tells_what_is_in_its_image(shape):
    labels = np.arange(32) % 4
    images = np.stack([np.full(shape, label, "f4") for label in labels])
    mixing = al.RandomChoice([al.CutMix(num_classes=4), al.MixUp(num_classes=4)])
    batches = list(al.TensorDataset(image=images, label=labels).batch(4, batch_transform=mixing))
    for batch in batches:
        means = batch["image"].reshape(4, -1).mean(axis=1)
        np.testing.assert_allclose(means, batch["label"] @ np.arange(4), atol=1e-4)
    assert len({batch["label"].tobytes() for batch in batches}) > 5


def test_mixing_says_what_it_lacks():
    with pytest.raises(ValueError, match="batch_transform"):
        al.MixUp(num_classes=3)({"image": PHOTO, "label": 1})
    with pytest.raises(ValueError, match="num_classes"):
        al.MixUp()((np.ones((2, 3)), np.arange(2)))
    with pytest.raises(ValueError, match="label="):
        al.CutMix()({"image": PHOTO[None], "y": np.ones(1)})


def test_mixing_keeps_masks_lengths_and_many_channels_in_step():
    masks = np.arange(3)[:, None, None] * np.ones((20, 30), int)
    batch = {"image": masks[:, None].repeat(6, 1), "mask": masks, "label": np.arange(3)[:, None]}
    mixed = al.CutMix(50, 3).on("image", mask="mask")(batch, rng())
    assert_same(mixed["image"], mixed["mask"][:, None].repeat(6, 1))
    np.testing.assert_allclose(mixed["label"] @ np.arange(3), mixed["mask"].mean((1, 2)), 1e-6)
    assert len(np.unique(mixed["mask"][0])) == 2
    padded = al.PadCollate()([{"audio": np.ones(n), "label": 0.5} for n in (1, 4, 2)])
    assert al.MixUp()(padded)["audio_lengths"].tolist() == [2, 4, 4]


@pytest.mark.parametrize("kind", [al.MixUp, al.CutMix])
def test_smoothed_labels_give_the_loss_of_torchs_label_smoothing(torch, kind):
    batch, scores = (np.zeros((4, 3, 8, 8), "f4"), np.arange(4)), torch.tensor(rng().random((4, 5)))
    smoothing = al.from_json(al.to_json(kind(num_classes=5, label_smoothing=0.1)))
    smooth, plain = smoothing(batch, rng())[1], kind(num_classes=5)(batch, rng())[1]
    loss = torch.nn.functional.cross_entropy
    expected = loss(scores, torch.tensor(plain), reduction="none", label_smoothing=0.1)
    np.testing.assert_allclose(loss(scores, torch.tensor(smooth), reduction="none"), expected, 1e-6)
    assert smooth.dtype == np.float32
    with pytest.raises(ValueError, match="label_smoothing needs num_classes"):
        kind(label_smoothing=0.1)((batch[0], np.ones(4)))
    with pytest.raises(ValueError, match="these labels go from -4 to 30"):
        kind(label_smoothing=0.1)((batch[0], np.array([[30.0, -4.0]] * 4)))


@pytest.mark.parametrize("kind", [al.MixUp, al.CutMix])
@pytest.mark.parametrize("last", [[], [al.ToTensor()]], ids=["THWC", "TCHW"])
def test_clips_are_mixed_alike_in_every_frame(kind, last):
    clips = [al.Video(np.full((5, 20, 30, 3), 50 * n, "u1"), np.arange(5.0)) for n in range(4)]
    samples = [{"video": clip, "other": np.ones(2), "label": n} for n, clip in enumerate(clips)]
    dataset = al.as_dataset(samples).transform(al.Compose(last))
    [batch] = dataset.batch(4, batch_transform=kind(50, num_classes=4))
    assert isinstance(batch["video"], np.ndarray if last else al.Video)
    means = np.asarray(batch["video"]).mean(axis=(2, 3, 4), dtype=float) * (255 if last else 1)
    np.testing.assert_allclose(means.T, [50 * batch["label"] @ np.arange(4)] * 5, atol=1e-3)
    assert batch["label"].max() < 1


def test_cutmix_pastes_a_plain_mask_and_no_other_target_is_left_wrong():
    masks = np.arange(3)[:, None, None] * np.ones((20, 30), int)
    batch = {"image": masks[:, None].repeat(3, 1), "label": np.arange(3)}
    mixed = al.CutMix(50, 3)({**batch, "mask": masks}, rng())
    assert_same(mixed["image"][:, 0], mixed["mask"])
    assert (mixed["mask"] != masks).any()
    boxes = al.Boxes([[0, 0, 5, 5]])
    for kind, name, value in [
        (al.MixUp, "mask", masks),
        (al.MixUp, "boxes", np.zeros((3, 1, 4))),
        (al.CutMix, "masks", masks[:, None]),
        (al.CutMix, "objects", [boxes] * 3),
        (al.CutMix, "keypoints", np.zeros((3, 1, 2))),
    ]:
        with pytest.raises(ValueError, match=f'can.t mix the field "{name}"'):
            kind(1, 3)({**batch, name: value})
    for unrelated in (np.ones((3, 7)), np.ones(3), ["a", "b", "c"]):
        assert al.MixUp(1, 3)({**batch, "mask": unrelated})["mask"] is unrelated
