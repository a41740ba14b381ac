"""What an ingestion was asked to do."""

import os
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any

from aioloader import arguments, extras
from aioloader.formats.shared.projection import names
from aioloader.storage import locations, staging
from aioloader.storage.options import Options

_LARGEST_JPEG_SIDE = 65_500


@dataclass(frozen=True)
class Recipe:
    """The options that decide what the shards hold. A rerun must have the same."""

    url_column: str
    caption_column: str | None
    keep: tuple[str, ...]
    hash_column: str | None
    size: int | None
    quality: int
    min_size: int
    max_aspect: float | None
    max_bytes: int
    max_pixels: int
    shard_size: int
    format: str
    allow_private: bool
    ignore_robots: bool

    @classmethod
    def parse(cls, given: Mapping[str, Any]) -> "Recipe":
        def whole(name: str, least: int, most: float = float("inf")) -> int:
            if arguments.integer(name, given[name], least) > most:
                raise ValueError(f"{name} must be at most {most}, not {given[name]}")
            return int(given[name])

        def column(name: str, optional: bool = True) -> Any:
            if not (isinstance(given[name], str) or (optional and given[name] is None)):
                raise TypeError(f"{name} must be the name of a column, not {given[name]!r}")
            return given[name]

        if arguments.choice("format", given["format"], ("tar", "parquet")) == "parquet":
            extras.check("pyarrow", "parquet", "Parquet")
        aspect = given["max_aspect"]
        return cls(
            column("url_column", optional=False),
            column("caption_column"),
            names("keep", given["keep"]) or (),
            column("hash_column"),
            None if given["size"] is None else whole("size", 1, _LARGEST_JPEG_SIDE),
            whole("quality", 1, 100),
            whole("min_size", 0),
            None if aspect is None else arguments.finite("max_aspect", aspect, minimum=1),
            arguments.byte_size("max_bytes", given["max_bytes"]),
            whole("max_pixels", 1),
            whole("shard_size", 1),
            given["format"],
            arguments.flag("allow_private", given["allow_private"]),
            arguments.flag("ignore_robots", given["ignore_robots"]),
        )

    def as_json(self) -> dict[str, Any]:
        return asdict(self) | {"keep": list(self.keep)}


@dataclass(frozen=True)
class Settings:
    """All that a machine needs to make shards. Beside `recipe`, a rerun may change any of it."""

    recipe: Recipe
    output: str
    storage_options: Mapping[str, Any] | None
    web: Options
    """For the listed URLs, which must never see the storage's headers."""
    concurrency: int
    num_workers: int | None
    min_success: float

    @property
    def storage(self) -> Options:
        return Options.parse(self.storage_options)

    @classmethod
    def parse(cls, output: str | os.PathLike[str], given: Mapping[str, Any]) -> "Settings":
        location = locations.normalise(output)
        staging.check_writable(location)
        timeout = arguments.positive("timeout", given["timeout"])
        web = Options.parse(
            {name: given[name] for name in ("per_host", "retries", "timeout")},
            headers={"User-Agent": given["user_agent"]},
            connect_timeout=timeout / 2,  # so that a lost packet leaves time for another try
            idle_timeout=timeout,
        )
        if not given["user_agent"].strip():
            raise ValueError("user_agent is empty, and robots.txt is matched by it")
        workers = given["num_workers"]
        return cls(
            Recipe.parse(given),
            location,
            given["storage_options"],
            web,
            arguments.integer("concurrency", given["concurrency"], minimum=1),
            None if workers is None else arguments.integer("num_workers", workers, minimum=0),
            arguments.fraction("min_success", given["min_success"]),
        )
