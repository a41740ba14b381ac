"""The ImageNet training recipe, as each library's own documentation writes it."""

from pathlib import Path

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
    import torch
    from torchvision import datasets

    return torch.utils.data.DataLoader(
        datasets.ImageFolder(folder, torchvision_steps()),
        BATCH,
        shuffle=True,
        num_workers=workers,
        persistent_workers=workers > 0,
        multiprocessing_context="fork" if workers else None,
    )


def dali_on_cpu(folder: Path, threads: int, prefetch: int):
    from nvidia.dali import fn, pipeline_def, types

    @pipeline_def(
        batch_size=BATCH, num_threads=threads, device_id=None, prefetch_queue_depth=prefetch
    )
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
