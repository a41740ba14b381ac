"""The arguments that name a source, which several commands share."""

import argparse
import json
from typing import Any

import aioloader as al
from aioloader import errors
from aioloader.formats.detection import FORMATS

SOURCE_HELP = "a file, folder, pattern or URL, in any format that al.load reads"


class UsageError(al.AioloaderError):
    """The source can't be opened with these options."""


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--format", choices=FORMATS, help="default: by the names or the content")
    add_format_options(parser)
    parser.add_argument("--json", action="store_true", help="print the result as JSON")


def add_format_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "-o",
        "--option",
        action="append",
        default=[],
        type=_option,
        metavar="NAME=VALUE",
        help="""for the format, in JSON or plain text, as in -o 'columns=["a", "b"]'""",
    )


def count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)


def _option(text: str) -> tuple[str, Any]:
    name, equals, value = text.partition("=")
    if not (equals and name.isidentifier()):
        raise argparse.ArgumentTypeError(f"{text!r} is not of the form NAME=VALUE")
    if name in ("split", "config"):  # names, even if they look like numbers
        return name, value
    try:
        return name, json.loads(
            {"True": "true", "False": "false", "None": "null"}.get(value, value)
        )
    except ValueError:
        return name, "\t" if value == r"\t" else value


def open_source(source: str, options: argparse.Namespace, **more: Any) -> al.Dataset:
    try:
        return al.load(source, **{"format": options.format, **more, **dict(options.option)})
    except (TypeError, ValueError, ImportError) as error:
        raise UsageError(str(error)) from error


def printable(text: str) -> str:
    """A file's text must not be able to steer the terminal."""
    return errors.printable(text).replace("\n", "\\n")
