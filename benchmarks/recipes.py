"""The ImageNet training recipe, as each library's own documentation writes it."""

import itertools
import random
import tarfile
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np

import aioloader as al

BATCH = 64
MEAN, STD = al.IMAGENET_MEAN, al.IMAGENET_STD


def our_steps() -> al.Compose:
    return al.Compose(
        [
            al.RandomResizedCrop(224),
            al.RandomHorizontalFlip(),
            al.ToTensor(),
            al.Normalize(MEAN, STD),
        ]
    )


def ours(folder: Path) -> al.DataLoader:
    return al.DataLoader(al.ImageFolder(folder).transform(our_steps()), BATCH, shuffle=True)


def torchvision_steps():
    from torchvision import transforms as tv

    return tv.Compose(
        [
            tv.RandomResizedCrop(224),
            tv.RandomHorizontalFlip(),
            tv.ToTensor(),
            tv.Normalize(MEAN, STD),
        ]
    )


def torch_classic(folder: Path, workers: int):
    from torchvision import datasets

    return _torch_loader(datasets.ImageFolder(folder, torchvision_steps()), workers)


def torch_v2(folder: Path, workers: int):
    """As torchvision advises for speed: uint8 tensors from the start, and floats last."""
    import torch
    from torchvision import datasets, io
    from torchvision.transforms import v2

    steps = [v2.RandomResizedCrop(224, antialias=True), v2.RandomHorizontalFlip()]
    steps += [v2.ToDtype(torch.float32, scale=True), v2.Normalize(MEAN, STD)]
    decode = partial(io.decode_image, mode="RGB")
    return _torch_loader(datasets.ImageFolder(folder, v2.Compose(steps), loader=decode), workers)


def _torch_loader(dataset, workers: int):
    import torch

    return torch.utils.data.DataLoader(
        dataset,
        BATCH,
        shuffle=True,
        num_workers=workers,
        persistent_workers=workers > 0,
        multiprocessing_context="fork" if workers else None,
    )


def _with_pillow(path: Path, rng: np.random.Generator) -> np.ndarray:
    from PIL import Image

    image = Image.open(path).convert("RGB")
    left, top, across, down = random_crop(*image.size)
    image = image.resize(
        (224, 224), Image.Resampling.BILINEAR, (left, top, left + across, top + down)
    )
    if rng.random() < 0.5:
        image = image.transpose(Image.Transpose.FLIP_LEFT_RIGHT)
    pixels = np.asarray(image).transpose(2, 0, 1).astype(np.float32, order="C")
    pixels -= 255 * np.float32(MEAN).reshape(3, 1, 1)
    pixels /= 255 * np.float32(STD).reshape(3, 1, 1)
    return pixels


def random_crop(width: int, height: int) -> tuple[int, int, int, int]:
    """For the libraries that have none: left, top, width and height."""
    for _ in range(10):
        area, aspect = width * height * random.uniform(0.08, 1), (4 / 3) ** random.uniform(-1, 1)
        across, down = round((area * aspect) ** 0.5), round((area / aspect) ** 0.5)
        if 0 < across <= width and 0 < down <= height:
            return random.randint(0, width - across), random.randint(0, height - down), across, down
    return 0, 0, width, height


def grain_batches(folder: Path, threads: int, processes: int) -> Iterator:
    """Without end, since Grain would start its processes again for each epoch."""
    import grain
    from absl import flags

    flags.FLAGS.mark_as_parsed()  # its workers read flags, as under absl's `app.run`
    files = grain.MapDataset.source(sorted(folder.glob("*/*"))).seed(0).shuffle().repeat()
    reading = grain.ReadOptions(num_threads=threads, prefetch_buffer_size=BATCH if threads else 0)
    batches = files.random_map(_with_pillow).to_iter_dataset(reading).batch(BATCH)
    if processes:
        batches = batches.mp_prefetch(grain.MultiprocessingOptions(num_workers=processes))
    return iter(batches)


def write_tar(files: Sequence[Path], path: str) -> None:
    with tarfile.open(path, "w", format=tarfile.USTAR_FORMAT, dereference=True) as archive:
        for number, file in enumerate(files):
            archive.add(file, f"{number:08}.jpg")


class TurboLoader:
    """Its fused path, which reads one tar on a thread for each core, and gives no labels.

    It does less than the others. It uses libjpeg's fast DCT, and antialiases only on request. It
    shrinks as it decodes until the whole photo, not the crop, barely covers 224 pixels, so crops of
    large photos lose detail.
    """

    def __init__(self, tar: str, antialias: bool) -> None:
        import turboloader

        self.epochs = itertools.count()
        self.loader = turboloader.DataLoader(
            tar,
            BATCH,
            shuffle=True,
            image_size=224,
            train_aug=True,
            antialias=antialias,
            transform=turboloader.ImageNetNormalize(),
            output_format="pytorch",
        )

    def __iter__(self) -> Iterator:
        self.loader.set_epoch(next(self.epochs))
        for images, about in self.loader:
            assert not about["decode_failures"], "it gave black images for files that it can't read"
            yield images, about


def dali_batches(folder: Path, threads: int) -> Iterator:
    pipeline = _dali_on_cpu(folder, threads)
    while True:
        yield pipeline.run()[0]


def _dali_on_cpu(folder: Path, threads: int):
    from nvidia.dali import fn, pipeline_def, types

    @pipeline_def(batch_size=BATCH, num_threads=threads, device_id=None, prefetch_queue_depth=2)
    def recipe():
        files, labels = fn.readers.file(file_root=str(folder), random_shuffle=True)
        images = fn.decoders.image_random_crop(
            files, device="cpu", random_area=[0.08, 1.0], random_aspect_ratio=[3 / 4, 4 / 3]
        )
        images = fn.resize(images, size=[224, 224], interp_type=types.INTERP_LINEAR, antialias=True)
        images = fn.crop_mirror_normalize(
            images,
            dtype=types.FLOAT,
            output_layout="CHW",
            mean=[255 * mean for mean in MEAN],
            std=[255 * std for std in STD],
            mirror=fn.random.coin_flip(),
        )
        return images, labels

    pipeline = recipe()
    pipeline.build()
    return pipeline
