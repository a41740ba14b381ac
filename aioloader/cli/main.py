"""Arguments and exit codes."""

import argparse
import io
import sys
from collections.abc import Sequence

import aioloader
from aioloader.cli import cache, ingest, inspect, profile
from aioloader.errors import printable

_FAILED, _INTERRUPTED = 1, 130
_EXIT_CODES: dict[type, int] = {aioloader.OutageError: 3, aioloader.OutputMismatchError: 4}


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="aioloader", description="An asyncio-native data loader.")
    parser.add_argument("--version", action="version", version=f"aioloader {aioloader.__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    profile.configure(commands.add_parser("profile", help=profile.SUMMARY))
    inspect.configure(commands.add_parser("inspect", help=inspect.SUMMARY))
    ingest.configure(commands.add_parser("ingest", help=ingest.SUMMARY))
    cache.configure(commands.add_parser("cache", help=cache.SUMMARY))
    options = parser.parse_args(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):  # a file's text may be beyond the locale
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        options.run(options)
    except (aioloader.AioloaderError, ImportError) as error:
        print(printable(f"aioloader: {error}"), file=sys.stderr)
        return _EXIT_CODES.get(type(error), _FAILED)
    except KeyboardInterrupt:
        return _INTERRUPTED
    return 0
