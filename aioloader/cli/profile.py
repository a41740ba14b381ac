"""`aioloader profile`."""

import argparse
import dataclasses
import json
import os
import sys
import tempfile
from pathlib import Path
from typing import Any

import aioloader as al
from aioloader.cli import sources
from aioloader.cli.photos import write_photos
from aioloader.codecs import native
from aioloader.pipeline.stats import Stats
from aioloader.runtime import loops

SUMMARY = "run one shuffled epoch, with the ImageNet recipe on images, and show where the time goes"

_GENERATED_PHOTOS = 512
_SAMPLES_LOOKED_AT = 16


def configure(parser: argparse.ArgumentParser) -> None:
    parser.description = SUMMARY
    parser.add_argument(
        "source",
        nargs="?",
        metavar="SOURCE",
        help=f"{sources.SOURCE_HELP} (default: generated photos)",
    )
    count = sources.count
    parser.add_argument("--batch-size", type=count, default=64, metavar="N", help="default: 64")
    parser.add_argument("--workers", type=count, metavar="N", help="default: the usable cores")
    sources.configure(parser)
    parser.set_defaults(run=_run)


def _run(options: argparse.Namespace) -> None:
    if options.source is not None:
        _profile(options.source, options)
        return
    with tempfile.TemporaryDirectory(prefix="aioloader-") as folder:
        print(f"No SOURCE was given, so generating {_GENERATED_PHOTOS} photos.", file=sys.stderr)
        write_photos(Path(folder), _GENERATED_PHOTOS)
        _profile(folder, options)


def _profile(source: str, options: argparse.Namespace) -> None:
    dataset = sources.open_source(source, options)
    if isinstance(dataset, al.ImageFolder) and "classes" not in dict(options.option):
        dataset = sources.open_source(source, options, classes=[])
    len(dataset)  # scan before the clock starts
    dataset = _with_recipe(dataset)
    try:
        stats = _epoch(dataset, options, None)
    except al.SampleError as error:
        if error.stage != "collate":
            raise
        print("The samples differ in shape, so they are batched as lists.", file=sys.stderr)
        stats = _epoch(dataset, options, list)
    path, advice = _image_path()
    if options.json:
        figures = {**dataclasses.asdict(stats), "samples_per_second": stats.samples_per_second}
        print(json.dumps(figures | {"image_path": path, "image_path_advice": advice}, indent=2))
    else:
        print(stats)
        print(f"image path: {path}" + (f". {advice}" if advice else ""))


def _image_path() -> tuple[str, str | None]:
    """Which code decodes and resizes images, and how to get the faster one if it isn't that."""
    if native.extension is not None:
        return "native", None
    if os.environ.get("AIOLOADER_NATIVE") == "0":
        return "python", "AIOLOADER_NATIVE=0 turns the faster native path off. Unset it."
    return "python", (
        "The faster native path was not built, or can't load. Install a C compiler and the headers "
        "of Python and libjpeg-turbo (apt install gcc python3-dev libjpeg-dev, or brew install "
        "jpeg-turbo). Then install aioloader again with AIOLOADER_REQUIRE_NATIVE=1 set, and pip's "
        "--force-reinstall --no-deps --no-cache-dir."
    )


def _with_recipe(dataset: al.Dataset) -> al.Dataset:
    """On each field that holds an encoded image. Small PNGs come decoded, and are left alone."""
    first = range(min(len(dataset), _SAMPLES_LOOKED_AT))
    stored = loops.block_on(loops.background.loop, dataset.read(first))
    samples = [sample for sample in stored if isinstance(sample, dict)]
    for field in samples[0] if samples else ():
        if all(getattr(sample.get(field), "mode", None) == "RGB" for sample in samples):
            steps = [
                al.RandomResizedCrop(224),
                al.RandomHorizontalFlip(),
                al.ToTensor(),
                al.Normalize(al.IMAGENET_MEAN, al.IMAGENET_STD),
            ]
            dataset = dataset.transform(al.Compose([step.on(field) for step in steps]))
    return dataset


def _epoch(dataset: al.Dataset, options: argparse.Namespace, collate_fn: Any) -> Stats:
    loader = al.DataLoader(
        dataset,
        options.batch_size,
        shuffle=True,
        collate_fn=collate_fn,
        num_workers=options.workers,
        on_error="skip",
        progress=True,
    )
    for _ in loader:
        pass
    return loader.stats()
