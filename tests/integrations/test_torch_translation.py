"""torchvision's ImageFolder on the fused path. torchvision itself gives the expected values."""

import functools

import numpy as np
import pytest
from PIL import Image, ImageFile, UnidentifiedImageError

torch = pytest.importorskip("torch", reason="torch is not installed")
torchvision = pytest.importorskip("torchvision", reason="torchvision is not installed")

from torch.utils import data  # noqa: E402
from torchvision import transforms as classic  # noqa: E402
from torchvision.datasets import ImageFolder  # noqa: E402
from torchvision.transforms import v2  # noqa: E402

from aioloader.torch import DataLoader  # noqa: E402
from tests.integrations.test_torch_resume import check_resume  # noqa: E402
from tests.integrations.torch_datasets import described, draws, seed_all  # noqa: E402
from tests.support import encode, grey_levels, picture, write_files  # noqa: E402

pytestmark = pytest.mark.filterwarnings(
    "ignore:The transform `ToTensor",
    "ignore:Palette images",
    "ignore:Anti-alias option",
)
MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
FLOATS = v2.ToDtype(torch.float32, scale=True)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    files = {f"{'cba'[n % 3]}/{n}.jpg": encode(picture(90 + n, 130 - 5 * n, n)) for n in range(12)}
    return write_files(tmp_path_factory.mktemp("photos"), files)


def small(**options):
    return classic.Compose([classic.Resize((24, 32), **options), classic.ToTensor()])


def both(dataset, **options):
    """Our batches and torch's, and our stats."""
    loader = DataLoader(dataset, **{"batch_size": 5, **options})
    seed_all(0)
    ours = list(loader)
    seed_all(0)
    return ours, list(data.DataLoader(dataset, **{"batch_size": 5, **options})), loader.stats()


def assert_translated(dataset, levels=1.0, scale=255, **options):
    ours, theirs, stats = both(dataset, **options)
    assert stats.translated, stats.translation
    assert "fused path" in repr(stats)
    for batch, expected in zip(ours, theirs, strict=True):
        (images, labels), (wanted, wanted_labels) = batch, expected
        assert (type(batch), type(images), images.dtype) == (list, type(wanted), wanted.dtype)
        assert (images.stride(), described(labels)) == (wanted.stride(), described(wanted_labels))
        for image, reference in zip(images.numpy(), wanted.numpy(), strict=True):
            assert grey_levels(image * scale, reference * scale) <= levels
    return stats


def same_every_time(t):
    """Random steps too, with arguments that leave them no choice."""
    modes = classic.InterpolationMode
    return {
        "validation": [t.Resize(64), t.CenterCrop(48)],
        "bicubic": [t.Resize(50, modes.BICUBIC, max_size=60), t.CenterCrop((70, 40))],
        "Pillow's constant": [t.Resize((40, 30), Image.LANCZOS, antialias=None)],
        "antialias off": [t.Resize((40, 30), antialias=False)],
        "nearest": [t.Resize((45, 65), modes.NEAREST)],
        "crop": [t.RandomResizedCrop(32, (9, 9), (1, 1)), t.RandomHorizontalFlip(1)],
        "padded crop": [t.Resize((20, 30)), t.RandomCrop((26, 34), (1, 2, 3, 4), fill=9)],
        "pad": [t.CenterCrop(40), t.Pad((3, -2), padding_mode="reflect"), t.RandomVerticalFlip(1)],
        "rotation": [t.CenterCrop(60), t.RandomRotation((30, 30), expand=True, fill=(1, 2, 3))],
        "jitter": [t.CenterCrop(60), t.ColorJitter(contrast=(1.4, 1.4))],
        "blur": [t.CenterCrop(60), t.RandomApply([t.GaussianBlur((3, 7), 1.5)], 1)],
        "grey": [t.Compose([t.CenterCrop(60), t.Grayscale()])],
        "random grey": [t.CenterCrop(60), t.RandomGrayscale(1)],
        "solarize": [t.CenterCrop(60), t.RandomSolarize(100, 1)],
        "affine": [t.CenterCrop(60), t.RandomAffine((20, 20), None, (2, 2), (5, 5), fill=7)],
        "no operations": [t.CenterCrop(60), t.RandAugment(0)],
    }


@pytest.mark.parametrize("version", [classic, v2], ids=["classic", "v2"])
@pytest.mark.parametrize("name", same_every_time(classic))
def test_each_step_gives_torchvisions_pixels(folder, version, name):
    steps = [*same_every_time(version)[name], version.ToTensor(), version.Normalize([0.5], [0.25])]
    assert_translated(ImageFolder(folder, version.Compose(steps)), scale=255 / 4)


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize(
    "steps",
    [
        [v2.ToImage(), v2.Resize(64), v2.CenterCrop(48), FLOATS, v2.Normalize(MEAN, STD)],
        [v2.Resize((30, 40)), v2.PILToTensor(), FLOATS, v2.Normalize(MEAN, STD), v2.ToPureTensor()],
        [classic.CenterCrop(40), classic.PILToTensor(), classic.ConvertImageDtype(torch.float)],
    ],
)
def test_chains_through_uint8_tensors_are_translated(folder, steps, workers):
    dataset = ImageFolder(folder, v2.Compose(steps))
    assert_translated(dataset, scale=255 * min(STD), num_workers=workers, shuffle=True)


@pytest.mark.parametrize("version", [classic, v2], ids=["classic", "v2"])
@pytest.mark.parametrize(
    ("name", "given"),
    [
        ("RandomResizedCrop", (16, (0.1, 0.5), (0.5, 1))),
        ("RandomCrop", ((120, 20), (0, 9, 30, 2), True, 255)),
        ("RandomRotation", ((10, 90),)),
        ("ColorJitter", ((1, 2), 0.5, 1, 0.3)),
        ("RandAugment", (3, 20)),
        ("TrivialAugmentWide", ()),
        ("RandomErasing", (0.7, (0.2, 0.4), (0.5, 2), "random")),
        ("RandomErasing", (0.7, (0.2, 0.4), (0.5, 2), (3, 0, -1))),
    ],
)
def test_random_steps_give_images_of_the_same_distribution(folder, version, name, given):
    steps = [getattr(version, name)(*given), version.ToTensor()]
    dataset = ImageFolder(folder, version.Compose(steps[:: -1 if name == "RandomErasing" else 1]))
    *both_sides, stats = both(dataset, batch_size=50, sampler=[0] * 300)
    assert stats.translated
    images = [torch.cat([batch[0] for batch in side]) for side in both_sides]
    for summary in (torch.mean, torch.std):
        ours, theirs = (summary(side, (2, 3)) for side in images)
        error = ((ours.var(0) + theirs.var(0)) / 300).sqrt()
        assert ((ours.mean(0) - theirs.mean(0)).abs() < 4 * error + 1 / 255).all()


def test_subsets_joins_and_edited_samples_are_translated(folder):
    edited = ImageFolder(folder, small(interpolation=Image.BICUBIC))
    edited.samples = [(path, 7 - label) for path, label in edited.samples[::-2]]
    part, _ = data.random_split(ImageFolder(folder, small()), [7, 5])
    assert_translated(data.Subset(part + edited, torch.tensor([12, 0, 3, -1, 8])), shuffle=True)
    assert_translated(edited, batch_size=1, batch_sampler=[[1, 0], np.array([5]), (2, 2, 3)])


def test_files_mean_what_they_do_to_pillow(tmp_path, monkeypatch):
    pixels = picture(120, 160)
    image, jpeg = Image.fromarray(pixels), encode(pixels)
    files = {
        "turned.jpg": encode(pixels, orientation=6),
        "turned.png": encode(pixels, "PNG", orientation=3),
        "alpha.png": encode(np.dstack([pixels, pixels[..., 0] // 2]), "PNG"),
        "palette.png": encode(image.convert("P"), "PNG", transparency=3),
        "deep.png": encode(pixels[..., 0].astype(np.uint16) * 2, "PNG"),
        "grey.jpg": encode(image.convert("L")),
        "cmyk.jpg": encode(image.convert("CMYK")),
        "progressive.jpg": encode(pixels, progressive=True),
        "png inside.jpg": encode(pixels, "PNG"),
        "targa inside.jpg": encode(pixels, "TGA"),
        "truncated.jpg": jpeg[: len(jpeg) // 2],
        "damaged.jpg": jpeg[:2000] + bytes(300) + jpeg[2300:],
        "extra bytes.jpg": jpeg[:-2] + b"\0" * 9 + jpeg[-2:] + b"tail",
    }
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", True)
    write_files(tmp_path / "class", files)
    assert_translated(ImageFolder(tmp_path, small()))
    whole = both(ImageFolder(tmp_path, classic.ToTensor()), batch_size=1)
    assert max((a[0] - b[0]).abs().max() for a, b in zip(*whole[:2], strict=True)) < 1e-6


def test_real_photos_give_torchvisions_pixels(request):
    steps = classic.Compose([classic.Resize(256), classic.CenterCrop(224), classic.ToTensor()])
    photos = ImageFolder(request.getfixturevalue("data") / "photos", steps)
    assert_translated(data.Subset(photos, range(0, len(photos), 5)), levels=1.5)


def test_a_bad_file_raises_pillows_error_or_is_skipped(tmp_path):
    files = {f"class/{n}.jpg": b"text" if n == 2 else encode(picture(40, 40, n)) for n in range(6)}
    dataset = ImageFolder(write_files(tmp_path, files), small())
    batches = iter(DataLoader(dataset, 2, num_workers=2))
    first = next(batches)
    with pytest.raises(UnidentifiedImageError, match=r"2\.jpg"):
        next(batches)
    assert [len(batch[0]) for batch in (first, *batches)] == [2, 2]
    for on_error, sizes in [("skip", [2, 1, 2]), ("replace", [2, 2, 2])]:
        loader = DataLoader(dataset, 2, on_error=on_error)
        assert [len(images) for images, _ in loader] == sizes
        assert (loader.failures[0].index, loader.stats().translated) == (2, True)


def training_folder(folder):
    steps = [classic.RandomResizedCrop(8), classic.RandomHorizontalFlip(), classic.ToTensor()]
    return ImageFolder(folder, classic.Compose([*steps, classic.RandomErasing(value="random")]))


@pytest.mark.parametrize("persistent", [False, True])
def test_order_and_the_models_draws_are_torchs_and_crops_follow_the_seed(folder, persistent):
    def run(kind, seed, workers=2):
        seed_all(seed)
        options = {"num_workers": workers, "persistent_workers": persistent}
        loader = kind(training_folder(folder), 4, seed == 0, **options)
        return [(x.tolist(), y.tolist(), described(draws())) for _ in range(2) for x, y in loader]

    ours = run(DataLoader, 0)
    assert [step[1:] for step in ours] == [step[1:] for step in run(data.DataLoader, 0)]
    assert ours == run(DataLoader, 0, workers=1)
    images = [str(image) for seed in (1, 2) for step in run(DataLoader, seed) for image in step[0]]
    assert len(set(images)) == 48


@pytest.mark.parametrize("workers", [0, 2])
def test_a_translated_loader_resumes_exactly(folder, workers):
    check_resume(lambda: DataLoader(training_folder(folder), 4, True, num_workers=workers))


def test_a_load_ends_an_iteration_that_has_not_given_a_batch_yet(folder):
    loader = DataLoader(training_folder(folder), 4)
    state, batches = loader.state_dict(), iter(loader)
    loader.load_state_dict(state)
    assert (list(batches), len(list(loader))) == ([], 3)


def test_a_transform_that_is_changed_between_epochs_counts(folder):
    loader = DataLoader(dataset := ImageFolder(folder, small()), 12)
    assert next(iter(loader))[0].shape == (12, 3, 24, 32)
    dataset.transform.transforms[0].size = (8, 8)
    assert (next(iter(loader))[0].shape, loader.stats().translated) == ((12, 3, 8, 8), True)


class OwnFolder(ImageFolder):
    pass


class OwnResize(classic.Resize):
    pass


def hooked():
    resize = classic.Resize((8, 8))
    resize.register_forward_hook(lambda module, given, image: image.rotate(90))
    return resize


def with_steps(*steps):
    return functools.partial(ImageFolder, transform=v2.Compose(list(steps)))


CROP, TENSOR = classic.CenterCrop(16), classic.ToTensor()
AS_WRITTEN = {
    "OwnFolder is not": (functools.partial(OwnFolder, transform=small()), {}),
    "OwnResize is not": (with_steps(OwnResize((8, 8)), TENSOR), {}),
    "<lambda> is not": (with_steps(CROP, lambda image: image.rotate(9), TENSOR), {}),
    "has a hook": (with_steps(hooked(), TENSOR), {}),
    "AutoAugment of a Pillow image": (with_steps(CROP, classic.AutoAugment(), TENSOR), {}),
    "Resize of a float tensor": (with_steps(TENSOR, classic.Resize((8, 8))), {}),
    "without antialiasing": (with_steps(v2.ToImage(), v2.Resize((8, 8), antialias=False)), {}),
    "ToDtype of a uint8": (with_steps(CROP, v2.ToImage(), v2.ToDtype(torch.float32)), {}),
    "ends with a uint8": (with_steps(CROP, v2.PILToTensor()), {}),
    "arguments of Resize": (with_steps(classic.Resize((8, 8), Image.HAMMING), TENSOR), {}),
    "target_transform": (lambda root: ImageFolder(root, small(), target_transform=float), {}),
    "loader of its own": (lambda root: ImageFolder(root, small(), loader=Image.open), {}),
    "collate_fn": (training_folder, {"collate_fn": list}),
    "worker_init_fn": (training_folder, {"worker_init_fn": print}),
    "batch_size is None": (training_folder, {"batch_size": None}),
}


@pytest.mark.parametrize("reason", AS_WRITTEN)
def test_anything_else_runs_as_written_and_stats_say_why(folder, reason):
    make, options = AS_WRITTEN[reason]
    ours, theirs, stats = both(make(folder), **options)
    assert described(ours) == described(theirs)
    assert (stats.translated, reason in stats.translation) == (False, True), stats.translation


def test_translation_can_be_turned_off(folder):
    seed_all(0)
    ours = list(DataLoader(training_folder(folder), 4, translate=False))
    seed_all(0)
    assert described(ours) == described(list(data.DataLoader(training_folder(folder), 4)))
