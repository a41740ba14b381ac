"""The options of `load` and `load_stream`, for type checkers."""

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal, TypedDict

from numpy.typing import DTypeLike

from aioloader.formats.conversion.options import Plain
from aioloader.storage.cache import DiskCache


class LoadOptions(TypedDict, total=False):
    """Each is taken by some format. One that the source's format lacks is an error at run time."""

    allow_empty: bool
    array: bool | None
    audio: str | Sequence[str]
    block_memory: int | str
    cache: DiskCache | None
    categories: Sequence[str] | Mapping[str, Iterable[Plain]] | None
    classes: Literal["auto"] | Iterable[str] | Iterable[Plain] | None
    columns: Sequence[str] | None
    dates: Sequence[str] | Mapping[str, str] | None
    decimal: Literal[".", ","] | None
    decode_video: bool
    delimiter: str | None
    dtype: DTypeLike | None
    duration: str | None
    encoding: str
    end_marker: bool
    features: Sequence[str] | None
    field: str | Sequence[str] | None
    fill: Plain | Mapping[str, Plain] | None
    floats: Sequence[str]
    footer: bool | None
    header: Literal["auto"] | bool | int | Sequence[str] | None
    image_mode: str | None
    images: str | Sequence[str]
    label: str | None
    layout: Literal["auto", "v1"]
    max_depth: int
    max_record_bytes: int | str
    metadata: bool | Mapping[str, Any]
    missing: Sequence[str]
    names: Sequence[str] | None
    offset: int | str | None
    paths: bool
    quotechar: str | None
    raw: bool
    rename: Mapping[str, str] | None
    root: str | os.PathLike[str] | None
    scalars: Sequence[str]
    sequence_length: int
    skip_meta: bool
    storage_options: Mapping[str, Any] | None
    suffix: str | None
    types: Mapping[str, type] | type | None
    video: str | Sequence[str]
