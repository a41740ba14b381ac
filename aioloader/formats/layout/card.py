"""The `configs` in the front matter of a README, which Hugging Face calls a dataset card."""

import posixpath
import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from aioloader.formats.layout.wanted import LayoutError, Wanted, some

NAME = "README.md"
MOST_BYTES = 8 * 1024 * 1024

_FENCE = re.compile(r"^---[ \t]*$", re.MULTILINE)
_CONFIGS = re.compile(r"^[\"']?configs[\"']? *:", re.MULTILINE)
_GLOB = re.compile(r"[*?\[]")


class Config(NamedTuple):
    folder: str = ""
    """Its `data_dir`, with a closing slash."""
    globs: dict[str, list[str]] | None = None
    """By split, from the root. Without them, names tell the splits."""
    alone: bool = True
    """There is no other config that a file could belong to."""

    def matchers(self) -> dict[str, Callable[[str], bool]]:
        from wcmatch import glob

        flags = glob.GLOBSTAR | glob.FORCEUNIX
        return {
            split: glob.compile(
                [*globs, *(f"{g}/**" for g in globs if is_fixed(g))], flags=flags
            ).match
            for split, globs in (self.globs or {}).items()
        }

    def among(self, paths: Sequence[str]) -> list[str]:
        """Those that are the config's."""
        matchers = self.matchers().values()
        inside = [path for path in paths if path.startswith(self.folder)]
        return [path for path in paths if any(m(path) for m in matchers)] if matchers else inside

    def start_of(self, split: str) -> str:
        """The folder that all of a split's globs start from, with a closing slash."""
        starts = [_GLOB.split(glob)[0].rpartition("/")[0] for glob in (self.globs or {})[split]]
        return posixpath.join(posixpath.commonpath(starts), "")


def is_fixed(glob: str) -> bool:
    return _GLOB.search(glob) is None


def choose_config(folder: str, readme: bytes | None, wanted: Wanted) -> Config:
    """A default counts once a split is named, as in `datasets.load_dataset(name, split=...)`."""
    where = f"{folder.rstrip('/')}/{NAME}"
    described = _described(where, readme or b"")
    name = wanted.config
    if not described:
        if name not in (None, "default"):
            raise LayoutError(f'{folder} has no config "{name}": no {NAME} there lists `configs`')
        return Config()
    defaults = [n for n, one in described.items() if n == "default" or one.get("default")]
    if name is None and len(described) == 1:
        [name] = described
    elif name is None and len(defaults) == 1 and wanted.split is not None:
        [name] = defaults
    if name is None or name not in described:
        lack = "several configs" if name is None else f'no config "{name}"'
        raise LayoutError(f"{folder} has {lack}. Pass config=, one of {some(described)}")
    return _config(where, name, described[name])._replace(alone=len(described) == 1)


def _described(where: str, readme: bytes) -> dict[str, dict[str, Any]]:
    text = readme.decode(
        "utf-16" if readme[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig", "replace"
    )
    before, *parts = _FENCE.split(re.sub(r"\r\n?", "\n", text), 2)
    if before.strip() or not parts or not _CONFIGS.search(parts[0]):
        return {}
    if len(parts) == 1:
        raise _unreadable(where, f"no --- closes its front matter within {MOST_BYTES:,} bytes")
    import yaml

    try:
        matter = yaml.safe_load(parts[0])
    except (yaml.YAMLError, RecursionError, ValueError) as error:
        raise _unreadable(where, " ".join(str(error).split())) from None
    configs = (matter.get("configs") if isinstance(matter, dict) else None) or []
    if isinstance(configs, list) and all(isinstance(one, str) for one in configs):
        return {}  # older cards list bare names, which say nothing of files
    if not isinstance(configs, list) or not all(
        isinstance(one, dict) and isinstance(one.get("config_name"), str | int | float)
        for one in configs
    ):
        raise _unreadable(where, "`configs` must be a list, with a `config_name` in each entry")
    return {str(one["config_name"]): one for one in configs}


def _config(where: str, name: str, described: dict[str, Any]) -> Config:
    def from_root(*steps: Any) -> str:
        if not all(isinstance(step, str | int) for step in steps):
            raise _unreadable(where, f'a path of the config "{name}" is not text')
        path = posixpath.normpath(posixpath.join(*map(str, steps)))
        if re.match(r"/|\.\.(/|$)|\w+:/", path):
            raise _unreadable(where, f'the config "{name}" names files outside the folder')
        return path

    start, files = described.get("data_dir") or "", described.get("data_files")
    folder = f"{from_root(start)}/".removeprefix("./")
    if not files:
        return Config(folder)
    if isinstance(files, list) and all(isinstance(one, dict) for one in files):
        if not all(isinstance(one.get("split"), str | int) and one.get("path") for one in files):
            raise _unreadable(
                where, f'each of the `data_files` of "{name}" needs `split` and `path`'
            )
        pairs = [(one["split"], one["path"]) for one in files]
    else:
        pairs = list(files.items()) if isinstance(files, dict) else [("train", files)]
    globs: dict[str, list[str]] = {}
    for split, paths in pairs:
        listed = paths if isinstance(paths, list) and paths else [paths]
        globs.setdefault(str(split), []).extend(from_root(start, path) for path in listed)
    return Config(folder, globs)


def _unreadable(where: str, reason: str) -> LayoutError:
    return LayoutError(
        f"can't read the configs in {where}: {reason}. Mend it, or give a pattern for the files"
    )
