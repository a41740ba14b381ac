"""`aioloader profile`."""

import argparse
import dataclasses
import json
import sys
import tempfile
from pathlib import Path

import aioloader as al
from aioloader.cli.photos import write_photos

SUMMARY = "run one epoch of the ImageNet training recipe, and show where the time goes"

_GENERATED_PHOTOS = 512


def configure(parser: argparse.ArgumentParser) -> None:
    parser.description = SUMMARY
    parser.add_argument(
        "source",
        nargs="?",
        metavar="SOURCE",
        help="a folder of images, or its URL (default: generated ones)",
    )
    parser.add_argument("--batch-size", type=_count, default=64, metavar="N", help="default: 64")
    parser.add_argument("--workers", type=_count, metavar="N", help="default: the usable cores")
    parser.add_argument("--json", action="store_true", help="print the figures as JSON")
    parser.set_defaults(run=_run)


def _count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)


def _run(options: argparse.Namespace) -> None:
    if options.source is not None:
        _profile(options.source, options)
        return
    with tempfile.TemporaryDirectory(prefix="aioloader-") as folder:
        print(f"No SOURCE was given, so generating {_GENERATED_PHOTOS} photos.", file=sys.stderr)
        write_photos(Path(folder), _GENERATED_PHOTOS)
        _profile(folder, options)


def _profile(source: str, options: argparse.Namespace) -> None:
    recipe = al.Compose(
        [
            al.RandomResizedCrop(224),
            al.RandomHorizontalFlip(),
            al.ToTensor(),
            al.Normalize(al.IMAGENET_MEAN, al.IMAGENET_STD),
        ]
    )
    photos = al.ImageFolder(source, classes=[])
    len(photos)  # scan before the clock starts
    loader = al.DataLoader(
        photos.transform(recipe),
        options.batch_size,
        shuffle=True,
        num_workers=options.workers,
        on_error="skip",
        progress=True,
    )
    for _ in loader:
        pass
    stats = loader.stats()
    if options.json:
        figures = {**dataclasses.asdict(stats), "samples_per_second": stats.samples_per_second}
        print(json.dumps(figures, indent=2))
    else:
        print(stats)
