"""COCO through a detector's recipe to padded batches, and the opening of a large annotation file.

`COCO` may name a folder with `val2017` and `annotations/instances_val2017.json`. Otherwise the
photos are given boxes at random.
"""

import contextlib
import io
import itertools
import json
import os
import resource
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import psutil

import aioloader as al
from benchmarks.harness import Row, alternate_in_processes, best, chosen, contender, ratio_row

BATCH, STRIDE, SAMPLES = 8, 32, 160
_CORES = len(os.sched_getaffinity(0))
_OBJECTS_AN_IMAGE = 7


def padded_batches(folder: Path, rounds: int) -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as scratch:
        file = Path(scratch, "instances.json")
        root = _write_annotations(file, folder)
        for size, longest in ((800, 1333), (320, 533)):
            contenders = {"aioloader": contender(ours, file, root, size, longest)}
            for workers in (_CORES, _CORES + 1):
                peer = contender(torchvisions, file, root, size, longest, workers)
                contenders[f"v2, {workers} workers"] = peer
            seconds = alternate_in_processes(chosen(contenders), rounds)
            work = f"COCO to padded batches, at {size} pixels"
            yield ratio_row(work, seconds, best(seconds, "v2"), samples=SAMPLES)


def ours(file: Path, root: Path, size: int, longest: int):
    steps = [
        al.Resize(size, max_size=longest),
        al.RandomHorizontalFlip(),
        al.ToTensor(),
        al.Normalize(al.IMAGENET_MEAN, al.IMAGENET_STD),
    ]
    coco = al.CocoDataset(file, root, exif="ignore").transform(al.Compose(steps))
    pad = al.PadCollate(multiple_of=STRIDE)
    return al.DataLoader(coco, BATCH, shuffle=True, collate_fn=pad, output="torch")


def torchvisions(file: Path, root: Path, size: int, longest: int, workers: int):
    """With torchvision's own decoder and bytes until after the resize, as its guide advises."""
    import torch
    from torchvision import datasets, tv_tensors
    from torchvision.io import decode_image
    from torchvision.transforms import v2

    class Coco(datasets.CocoDetection):
        def _load_image(self, id):
            path = os.path.join(self.root, self.coco.imgs[id]["file_name"])
            return tv_tensors.Image(decode_image(path, "RGB"))

    steps = [
        v2.Resize(size, max_size=longest),
        v2.RandomHorizontalFlip(),
        v2.ToDtype(torch.float32, scale=True),
        v2.Normalize(al.IMAGENET_MEAN, al.IMAGENET_STD, inplace=True),
    ]
    with contextlib.redirect_stdout(io.StringIO()):
        coco = Coco(root, file, transforms=v2.Compose(steps))
    coco = datasets.wrap_dataset_for_transforms_v2(coco, ("boxes", "labels", "image_id"))
    return torch.utils.data.DataLoader(
        coco,
        BATCH,
        shuffle=True,
        num_workers=workers,
        persistent_workers=True,
        collate_fn=_pad_in_torch,
        multiprocessing_context="fork",
    )


def _pad_in_torch(samples):
    """Straight into shared memory, as torch's own collate does. That starts as zeros."""
    import torch
    from torch.nn.utils.rnn import pad_sequence

    images, targets = zip(*samples, strict=True)
    sizes = torch.tensor([image.shape[1:] for image in images])
    shape = len(images), 3, *(-(-sizes.amax(0) // STRIDE) * STRIDE).tolist()
    shared = torch.UntypedStorage._new_shared(4 * int(np.prod(shape)))
    batch = torch.empty(0).set_(shared).view(shape)
    for row, image in zip(batch, images, strict=True):
        row[:, : image.shape[1], : image.shape[2]] = image
    boxes = [t.get("boxes", torch.zeros(0, 4)).as_subclass(torch.Tensor).float() for t in targets]
    labels = [t.get("labels", torch.zeros(0, dtype=torch.int64)) for t in targets]
    return batch, sizes, pad_sequence(boxes, True), pad_sequence(labels, True, -100)


def _write_annotations(file: Path, photos: Path) -> Path:
    """For `SAMPLES` images, repeated if need be. Gives their root."""
    objects = defaultdict(list)
    if coco := os.environ.get("COCO"):
        real = json.loads(Path(coco, "annotations", "instances_val2017.json").read_bytes())
        root, images, categories = Path(coco, "val2017"), real["images"], real["categories"]
        for one in real["annotations"]:
            objects[one["image_id"]].append(one)
    else:
        root, rng, categories = photos, np.random.default_rng(0), [{"id": 1, "name": "thing"}]
        paths = [p for p in sorted(root.glob("*/*")) if p.read_bytes().startswith(b"\xff\xd8")]
        images = [{"id": n, "file_name": str(p.relative_to(root))} for n, p in enumerate(paths)]
        for image in images:
            boxes = rng.uniform(1, 50, (rng.poisson(_OBJECTS_AN_IMAGE), 4)).round(2).tolist()
            objects[image["id"]] = [{"bbox": box, "category_id": 1} for box in boxes]
    repeated = list(enumerate(itertools.islice(itertools.cycle(images), SAMPLES)))
    owned = ((n, one) for n, image in repeated for one in objects[image["id"]])
    document = {
        "images": [image | {"id": n} for n, image in repeated],
        "annotations": [one | {"id": id, "image_id": n} for id, (n, one) in enumerate(owned)],
        "categories": categories,
    }
    file.write_text(json.dumps(document))
    return root


def opening(images: int = 118_000, objects: int = 860_000) -> Iterator[Row]:
    """A file with the counts and the size of COCO's train2017."""
    with tempfile.NamedTemporaryFile("w", suffix=".json") as file:
        _write_large(file, images, objects)
        costs = {}
        for name in ("pycocotools", "boxes", "masks"):
            with ProcessPoolExecutor(1, get_context("spawn")) as fresh:
                costs[name] = fresh.submit(_cost_of_opening, file.name, name).result()
        size = os.path.getsize(file.name)
    figures = "{:.1f} s of CPU, {:,.0f} MiB at the peak, {:,.0f} MiB after".format
    theirs = costs.pop("pycocotools")
    for name, own in costs.items():
        work = f"opening {size / 1e6:.0f} MB of annotations, with {name}"
        both = f"aioloader: {figures(*own)}; pycocotools: {figures(*theirs)}"
        yield Row(work, both, theirs[0] / own[0])


def _write_large(file, images: int, objects: int) -> None:
    rng = np.random.default_rng(0)
    listed = [
        {"id": 5 * n, "file_name": f"{5 * n:012}.jpg", "height": 480, "width": 640}
        for n in range(images)
    ]
    kinds = [{"id": n, "name": f"kind {n}"} for n in range(1, 81)]
    file.write(json.dumps({"images": listed, "categories": kinds})[:-1] + ', "annotations": [')
    shapes = []
    for _ in range(1000):
        polygon = rng.uniform(0, 480, 2 * rng.integers(3, 49)).round(2).tolist()
        shape = {"segmentation": [polygon], "area": 702.1, "iscrowd": 0, "bbox": polygon[:4]}
        shapes.append(json.dumps(shape | {"category_id": int(rng.integers(1, 81))})[:-1])
    for n, image in enumerate(rng.integers(images, size=objects).tolist()):
        file.write(f'{"," * (n > 0)}{shapes[n % 1000]}, "image_id": {5 * image}, "id": {n}}}')
    file.write("]}")
    file.flush()


def _cost_of_opening(file: str, name: str) -> tuple[float, float, float]:
    from pycocotools.coco import COCO

    ours = al.CocoDataset(file, "images", masks=name == "masks")
    before, started = psutil.Process().memory_info().rss, time.process_time()
    with contextlib.redirect_stdout(io.StringIO()):
        opened = COCO(file) if name == "pycocotools" else ours
    assert len(getattr(opened, "imgs", opened))
    seconds, after = time.process_time() - started, psutil.Process().memory_info().rss
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    return seconds, (peak - before) / 2**20, (after - before) / 2**20
