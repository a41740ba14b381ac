"""The folders that Hugging Face's `save_to_disk` writes.

Each has a state.json, which lists its files in order. A dataset_dict.json names the splits, which
are such folders beside it.
"""

import json
import posixpath
from collections.abc import Callable, Sequence
from typing import Any

from aioloader.formats.layout import splits
from aioloader.formats.layout.wanted import LayoutError, Wanted

_STATE, _SPLITS = "state.json", "dataset_dict.json"


def are_among(listed: Sequence[str], paths: Sequence[str]) -> bool:
    """`paths` are the data files of the listing."""
    folders = {posixpath.dirname(path) for path in paths if path.endswith(".arrow")}
    marks = {posixpath.join(folder, _STATE) for folder in folders}
    return bool(folders) and not marks.isdisjoint(listed)


def choose_files(
    folder: str,
    listed: Sequence[str],
    paths: Sequence[str],
    wanted: Wanted,
    read: Callable[[str], bytes],
) -> list[str]:
    """Those of the wanted split. `read` gives a listed file."""
    present, by_folder = set(listed), dict[str, list[str]]()

    def parsed(path: str, key: str) -> dict[str, Any]:
        try:
            content = json.loads(read(path))
        except (ValueError, RecursionError) as error:
            raise LayoutError(f"{path} in {folder} is damaged: {error}") from None
        if not (isinstance(content, dict) and isinstance(content.get(key), list)):
            raise LayoutError(
                f'{path} in {folder} lacks the list "{key}" that save_to_disk writes. To go '
                "without it, give a pattern such as *.arrow"
            )
        return content

    def files_of(inner: str) -> list[str]:
        if (path := posixpath.join(inner, _STATE)) not in present:
            raise LayoutError(f"{folder} lacks {path}, as when a save or a copy was stopped")
        state = parsed(path, "_data_files")
        if any(value for key, value in state.items() if key.startswith("_indices")):
            raise LayoutError(
                f"{path} in {folder} picks its rows by an indices file, as datasets 1 did. Load "
                "it with that version, and save what flatten_indices() gives"
            )
        names = (e.get("filename") if isinstance(e, dict) else e for e in state["_data_files"])
        files = [posixpath.join(inner, str(name)) for name in names]
        if lost := [file for file in files if file not in present]:
            raise LayoutError(f"{folder} lacks {lost[0]}, which {path} lists")
        return files

    if _SPLITS in present:
        files, named = list[str](), dict[str, range]()
        for split in map(str, parsed(_SPLITS, "splits")["splits"]):
            # A split that isn't wanted need not have been copied.
            own = files_of(split) if _may_be_wanted(split, wanted) else [f"{split}/"]
            named[split] = range(len(files), len(files) + len(own))
            files += own
        return [files[n] for n in splits.choose(folder, files, named, wanted.split, declared=True)]
    if _STATE in present:
        by_folder[""] = []
    else:
        for path in paths:
            by_folder.setdefault(posixpath.dirname(path), []).append(path)
    files = [
        file
        for inner, loose in by_folder.items()
        for file in (files_of(inner) if posixpath.join(inner, _STATE) in present else loose)
    ]
    return [files[n] for n in splits.choose(folder, files, splits.by_names(files), wanted.split)]


def _may_be_wanted(split: str, wanted: Wanted) -> bool:
    asked, keywords = wanted.split or "", splits.KEYWORDS
    return not wanted.chooses or keywords.get(split, split) == keywords.get(asked, asked)
