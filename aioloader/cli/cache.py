"""`aioloader cache`."""

import argparse
import dataclasses
import json

import aioloader as al
from aioloader.errors import printable
from aioloader.formats.records import index_cache

SUMMARY = "show or empty a disk cache"


def configure(parser: argparse.ArgumentParser) -> None:
    parser.description = SUMMARY
    actions = parser.add_subparsers(required=True, metavar="ACTION")
    info = actions.add_parser("info", help="its size, and its hit rate over all processes")
    clear = actions.add_parser("clear", help="remove its entries and indexes, and no other file")
    for action, run in ((info, _info), (clear, _clear)):
        action.add_argument("folder", nargs="?", metavar="FOLDER", help="default: DiskCache()'s")
        action.set_defaults(run=run)
    info.add_argument("--json", action="store_true", help="print the figures as JSON")


def _cache(options: argparse.Namespace) -> al.DiskCache:
    try:
        cache = al.DiskCache(options.folder)
    except ValueError as error:
        raise al.StorageError(str(error)) from None
    if options.folder is not None and not cache.folder.is_dir():
        raise al.StorageError(f"there is no folder {cache.folder}")
    return cache


def _info(options: argparse.Namespace) -> None:
    cache = _cache(options)
    totals = cache._totals()
    if options.json:
        figures = {"folder": str(cache.folder), **dataclasses.asdict(totals)}
        print(json.dumps({**figures, "hit_rate": totals.hit_rate}, indent=2))
        return
    print(printable(f"{cache.folder}: {totals.entries:,} entries, {totals.bytes:,} bytes"))
    print(
        f"{totals.hits:,} hits, {totals.misses:,} misses (hit rate {totals.hit_rate:.0%}), "
        f"{totals.evictions:,} evictions"
    )


def _clear(options: argparse.Namespace) -> None:
    cache = _cache(options)
    totals = cache._totals()
    cache.clear()
    print(printable(f"{cache.folder}: removed {totals.entries:,} entries, {totals.bytes:,} bytes"))
    if cache.folder == al.DiskCache().folder and (indexes := index_cache.remove()):
        print(printable(f"{index_cache.folder()}: removed {indexes:,} indexes"))
