"""Pipelines of earlier versions, as the calls that give the same samples today."""

from typing import Any

from aioloader.formats.detection import BUILT_IN

_OVER_FOLDERS = {kind.__name__ for kind in BUILT_IN.values()}
_EMPTY = {"allow_empty": True}
# Version 1 read files in these ways without being asked to.
_DEFAULTS: dict[str, dict[str, Any]] = {
    "concat": {"check_classes": False},
    "CsvDataset": {"quotechar": '"', **_EMPTY},
    "JsonDataset": {"field": [], **_EMPTY},
    "MsgpackDataset": _EMPTY,
    "TarDataset": {"skip_meta": False},
    "TextDataset": _EMPTY,
    "TFRecordDataset": _EMPTY,
    "TokenDataset": {"offset": 0, **_EMPTY},
}


def with_former_defaults(name: str, options: dict[str, Any]) -> dict[str, Any]:
    """A call that doesn't state `decode_video` was saved when videos came as they are stored."""
    before_video = name in ("TarDataset", "ParquetDataset", "ArrowDataset")
    return {"decode_video": False, **options} if before_video else options


def from_version_1(name: str, options: dict[str, Any]) -> dict[str, Any]:
    """The options of one call."""
    options = _DEFAULTS.get(name, {}) | options
    if name in _OVER_FOLDERS:
        options["layout"] = "v1"
    if name == "CsvDataset" and options.get("header", "auto") == "auto":
        options["header"] = True
    return options
