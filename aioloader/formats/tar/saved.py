"""The members that `al.save` writes, which read back under their fields' own names.

A member is KEY.FIELD.ENDING, or KEY.FIELD.HINT.ENDING, so WebDataset decodes it by its ending. Key
and field are percent-quoted. The name of its owner tells that it is ours, and of which version.
"""

import json
import re
import tarfile
from typing import Any, NamedTuple
from urllib.parse import quote, unquote

import numpy as np

from aioloader.codecs import media
from aioloader.codecs.image import EncodedImage
from aioloader.codecs.npy import encode_npy
from aioloader.codecs.tagged import from_tagged, to_tagged
from aioloader.formats.records.records import Limits
from aioloader.formats.tar.fields import decode_member
from aioloader.formats.tar.members import BLOCK, Member
from aioloader.sample import is_plain_array

VERSION = 1

_OWNER = "aioloader-v"
OWNER = f"{_OWNER}{VERSION}"
_OWNER_AT = 265 - BLOCK
_HINTS: dict[str | None, str] = {"RGB": "", "L": "l.", "RGBA": "rgba.", None: "stored."}
_MODES = {hint: mode for mode, hint in _HINTS.items()}
_NOT_PLAIN_TEXT = re.compile("^\ufeff|[\ud800-\udfff]")


class File(NamedTuple):
    suffix: str
    data: bytes


def _quoted(name: str) -> str:
    return quote(name, "", errors="surrogatepass").replace(".", "%2E")


def as_file(field: str, value: Any) -> File:
    ending, data = _encode(value)
    return File(f"{_quoted(field)}.{ending}", data)


def _encode(value: Any) -> tuple[str, bytes]:
    if (encoded := media.as_file(value)) is not None:
        hint = _HINTS[encoded.mode] if isinstance(encoded, EncodedImage) else ""
        return hint + media.ending_of(encoded), encoded.data
    if isinstance(value, str) and not _NOT_PLAIN_TEXT.search(value):
        return "txt", value.encode()
    if isinstance(value, bytes):
        return "bin", value
    if type(value) is int:
        return "cls", b"%d" % value
    if is_plain_array(value) and not value.dtype.hasobject:
        return "npy" if isinstance(value, np.ndarray) else "scalar.npy", encode_npy(
            np.asarray(value)
        )
    return "json", json.dumps(to_tagged(value), separators=(",", ":")).encode()


def pack(key: str, files: list[File], owner: str) -> list[bytes]:
    """One sample's part of a tar."""
    pieces = []
    for suffix, data in files:
        header = tarfile.TarInfo(f"{_quoted(key)}.{suffix}")
        header.size, header.uname = len(data), owner
        pieces += [header.tobuf(), data, bytes(-len(data) % BLOCK)]
    return pieces


def is_saved(record: bytes, member: Member) -> bool:
    start = member.data + _OWNER_AT
    if not record.startswith(_OWNER.encode(), start):
        return False
    version = record[start + len(_OWNER) : start + 32].rstrip(b"\0")
    if version != b"%d" % VERSION:
        raise ValueError(
            f"it was saved in version {version.decode(errors='replace')}, and this aioloader reads "
            f"version {VERSION}. Upgrade aioloader"
        )
    return True


def key_and_field(member: Member) -> tuple[str, str]:
    key, field, *_ = (unquote(part, errors="surrogatepass") for part in member.name.split("."))
    return key, field


def read(member: Member, data: bytes, limits: Limits, image_mode: str | None, videos: bool) -> Any:
    """With `image_mode` "auto", an image has the mode that it was saved with."""
    *_, ending = suffix = member.name.split(".")[2:]
    hint = f"{suffix[0]}." * (len(suffix) > 1)
    value = decode_member(
        ending, data, limits, _MODES.get(hint) if image_mode == "auto" else image_mode, videos
    )
    if ending == "json":
        return from_tagged(value)
    return value[()] if hint == "scalar." else value
