"""`aioloader ingest`."""

import argparse
import asyncio
import inspect
from typing import Any

import aioloader as al
from aioloader.cli import sources
from aioloader.errors import printable

SUMMARY = "download a list of image URLs into training shards; run it again to resume"

_EXIT_CODES = """exit codes: 0 every URL is in a ledger, 1 an error, 2 bad arguments, 3 stopped
for an outage, 4 the output has another list or other options, 130 interrupted"""

_OPTIONS: dict[str, tuple[Any, str]] = {
    "url_column": (str, "the list's column of URLs"),
    "caption_column": (str, "becomes each sample's txt"),
    "hash_column": (str, "the MD5, SHA-1, SHA-256 or SHA-512 that each download must have"),
    "size": (int, "shrink the shorter side to this. Without it, the original bytes are kept"),
    "quality": (int, "of the JPEGs that --size makes"),
    "min_size": (int, "leave out images whose shorter side is less"),
    "max_aspect": (float, "leave out images whose sides differ by a larger factor"),
    "max_bytes": (str, "of one download"),
    "max_pixels": (int, "of one image"),
    "shard_size": (int, "rows of the list for each shard"),
    "format": (str, "of the shards: tar or parquet"),
    "concurrency": (int, "downloads in flight"),
    "per_host": (int, "downloads in flight from one host"),
    "timeout": (float, "seconds for one URL, with its retries"),
    "retries": (int, "after a transient failure"),
    "user_agent": (str, "it is sent, and robots.txt is matched by it"),
    "num_workers": (int, "threads that decode and shrink (default: the usable cores)"),
    "min_success": (float, "suspect an outage below this share of successes; 0 never does"),
    "ray": (str, "the address of a Ray cluster to spread the shards over, or auto"),
    "retry_failed": (bool, "try earlier runs' transient failures again"),
    "allow_private": (bool, "also connect to addresses that aren't public"),
    "ignore_robots": (bool, "pass over robots.txt and X-Robots-Tag"),
}


def configure(parser: argparse.ArgumentParser) -> None:
    parser.description, parser.epilog = SUMMARY, _EXIT_CODES
    parser.add_argument("source", metavar="SOURCE", help="the list: " + sources.SOURCE_HELP)
    parser.add_argument("output", metavar="OUTPUT", help="a folder, or a bucket's URL")
    parser.add_argument(
        "--keep",
        action="extend",
        nargs="+",
        default=[],
        metavar="COLUMN",
        help="further columns for each sample's json, apart by commas or spaces",
    )
    for name, (kind, meaning) in _OPTIONS.items():
        flag, default = (
            f"--{name.replace('_', '-')}",
            inspect.signature(al.ingest).parameters[name].default,
        )
        if kind is bool:
            parser.add_argument(flag, action="store_true", help=meaning)
        else:
            meaning += f" (default: {default})" * (default is not None)
            parser.add_argument(flag, type=kind, default=default, help=meaning)
    parser.add_argument(
        "--progress", action=argparse.BooleanOptionalAction, help="default: on a terminal"
    )
    sources.add_format_options(parser)
    parser.set_defaults(run=_run, refuse=parser.error)


def _run(options: argparse.Namespace) -> None:
    given = {name: getattr(options, name) for name in (*_OPTIONS, "progress")}
    keep = [name.strip() for names in options.keep for name in names.split(",") if name.strip()]
    work = al.ingest(
        options.source, options.output, keep=keep, source_options=dict(options.option), **given
    )
    try:
        report = asyncio.run(work)
    except al.FormatError as error:
        hint = ". Give the list's options as -o NAME=VALUE" * ("=" in str(error))
        raise al.FormatError(str(error).rstrip(".") + hint) from None
    except (TypeError, ValueError) as error:
        if isinstance(error, al.AioloaderError):
            raise
        options.refuse(printable(str(error)))
    print(report)
    if report.counts["private_address"]:
        print(
            "Private addresses were refused. To allow them, use --allow-private and a new output."
        )
