import argparse
import os
import tempfile
from functools import partial
from pathlib import Path

from aioloader.cli.photos import write_photos
from benchmarks import (
    accuracy,
    arrays,
    arrow,
    augmentation,
    block_order,
    cached_photos,
    checkouts,
    clips,
    coco,
    drop_in,
    formats,
    gil,
    harness,
    image_steps,
    ingestion,
    interpreter,
    manifests,
    memory,
    photos,
    processes,
    remote,
    remote_clips,
    scaling,
    scheduling,
    small_operations,
    streams,
    table_streams,
    views,
    zip_and_zarr,
)

WORKLOADS = {
    "photos": photos.throughput,
    "large-photos": photos.large_photos,
    "cached-photos": cached_photos.throughput,
    "drop-in": drop_in.imagenet_script,
    "heavy-getitem": lambda _, rounds: drop_in.heavy_getitem(rounds),
    "gil": gil.time_a_photo,
    "small-operations": small_operations.beside_a_loader,
    "busy-consumer": interpreter.busy_consumer,
    "cores": interpreter.cores,
    "import": lambda _, rounds: interpreter.importing(rounds),
    "first-batch": photos.first_batch,
    "image-steps": image_steps.against_alternatives,
    "gather": lambda _, rounds: arrays.gather(rounds),
    "arithmetic": lambda _, rounds: arrays.arithmetic(rounds),
    "trivial-get": lambda _, rounds: scheduling.trivial_get(rounds),
    "tuner": lambda _, rounds: scheduling.tuner(rounds),
    "processes": lambda _, rounds: processes.pure_python(rounds),
    "overlap": scheduling.overlap,
    "http": remote.throughput,
    "https": remote.over_tls,
    "http-floors": remote.floors,
    "stragglers": remote.stragglers,
    "faults": lambda folder, _: remote.faults(folder),
    "clip-bytes": lambda *_: remote_clips.bytes_of_a_clip(),
    "http-clips": lambda _, rounds: remote_clips.throughput(rounds),
    "tar": formats.tar,
    "zip": zip_and_zarr.zipped_photos,
    "zarr": lambda _, rounds: zip_and_zarr.shuffled_zarr(rounds),
    "block-order": lambda *_: block_order.sorted_classes(),
    "parquet": lambda _, rounds: formats.parquet(rounds),
    "arrow": lambda _, rounds: arrow.in_order(rounds),
    "frames": lambda _, rounds: arrow.frames(rounds),
    "csv": lambda _, rounds: formats.csv_tables(rounds),
    "table-streams": lambda _, rounds: table_streams.against_datasets(rounds),
    "manifest-photos": manifests.photos,
    "manifest-segments": lambda _, rounds: manifests.segments(rounds),
    "long-manifest": manifests.long_manifest,
    "mnist": lambda _, rounds: formats.mnist(os.environ.get("MNIST_PARQUET"), rounds),
    "augmentation": augmentation.photos,
    "two-views": views.training_recipe,
    "two-views-byol": views.byol,
    "coco": coco.padded_batches,
    "coco-index": lambda *_: coco.opening(),
    "speech": lambda _, rounds: augmentation.speech(os.environ.get("SPEECH_CLIPS"), rounds),
    "clips": lambda _, rounds: clips.throughput(os.environ.get("VIDEOS"), rounds),
    "ingest": ingestion.against_img2dataset,
    "ingest-long-list": ingestion.long_lists,
    "indexes": lambda *_: scaling.indexes(),
    "tenfold": lambda _, rounds: scaling.tenfold(rounds),
    "stream-memory": memory.streams,
    "rate-limit": lambda *_: streams.rate_limit(),
    "padding": lambda *_: streams.padding(os.environ.get("PAIRS"), os.environ.get("TOKENIZER")),
    "like-lengths": lambda *_: streams.like_lengths(),
    "memory": lambda *_: memory.limits(),
    "accuracy": lambda folder, _: accuracy.against_torchvision(folder),
    "checkout": checkouts.against_checkout,
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks")
    parser.add_argument("workloads", nargs="*", help=f"default: all of {', '.join(WORKLOADS)}")
    parser.add_argument("--photos", type=Path, help="class folders of JPEGs (default: generated)")
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument(
        "--peer",
        action="append",
        default=[],
        help="on photos, from disk or the web, run only this peer, such as torch, or only this "
        "setting, such as 'torch, 2 workers'. May be repeated (default: all)",
    )
    options = parser.parse_args()
    harness.PEERS[:] = options.peer
    if unknown := set(options.workloads) - WORKLOADS.keys():
        parser.error(f"unknown workloads: {', '.join(sorted(unknown))}")

    show = partial(print, flush=True)
    show("| work | medians | result (range) |\n|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        if options.photos is None:
            write_photos(Path(scratch), 500)
        for name in options.workloads or WORKLOADS:
            for row in WORKLOADS[name](options.photos or Path(scratch), options.rounds):
                show(row)


if __name__ == "__main__":
    main()
