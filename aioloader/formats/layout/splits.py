"""Which split a file is in, by the rules of `datasets.data_files`, and which one to take.

Unlike there, letter case doesn't matter, and no file is left out or put in two splits in silence.
"""

import posixpath
import re
import warnings
from collections.abc import Callable, Collection, Mapping, Sequence

from aioloader.errors import printable
from aioloader.formats.layout.partitions import PARTITION
from aioloader.formats.layout.wanted import ALL, LayoutError, some

Splits = Mapping[str, Collection[int]]
"""The places in a listing of each split's files."""

KEYWORDS = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["validation", "valid", "dev", "val"], "validation"),
    **dict.fromkeys(["test", "testing", "eval", "evaluation"], "test"),
}

_BETWEEN_WORDS = re.compile(r"[-._ 0-9]+")
_SHARD = re.compile(r"data/(\w+(?:\.\w+)*)-\d{5}-of-\d{5}[^/]*\.[^/]*")


def named_in(name: str) -> set[str]:
    """The splits whose keywords are words of a file's or a folder's name."""
    return {KEYWORDS[word] for word in _BETWEEN_WORDS.split(name.lower()) if word in KEYWORDS}


def named_alike(names: Collection[str]) -> set[str]:
    """Those that differ from another only in their split, as seg_train does from seg_test."""
    groups: dict[tuple[str, ...], list[str]] = {}
    for name in filter(named_in, names):
        words = _BETWEEN_WORDS.split(name.lower())
        groups.setdefault(tuple(w for w in words if w and w not in KEYWORDS), []).append(name)
    several = (group for group in groups.values() if len(set().union(*map(named_in, group))) > 1)
    return {name for group in several for name in group}


def by_names(paths: Sequence[str]) -> Splits:
    """Shards' names come first, then folders' names, then files'. A later rule only adds splits."""
    # A folder that holds all the files, such as test_data/, tells none from another.
    shared = len(
        posixpath.join(posixpath.commonpath(list(map(posixpath.dirname, paths)) or [""]), "")
    )

    def of_shard(path: str) -> set[str]:
        return {found[1]} if (found := _SHARD.fullmatch(path)) else set()

    def of_folders(folders: str) -> set[str]:
        steps = [step for step in folders.split("/")[:-1] if not PARTITION.fullmatch(step)]
        exact = {KEYWORDS[step.lower()] for step in steps if step.lower() in KEYWORDS}
        return exact or {split for step in steps for split in named_in(step)}

    rules: list[Callable[[str], set[str]]] = [
        of_shard,
        lambda path: of_folders(path[shared:]),
        lambda path: named_in(path.rpartition("/")[2]),
    ]
    splits: dict[str, list[int]] = {}
    left = list(range(len(paths)))
    for rule in rules:
        taken, unmatched = {KEYWORDS.get(name, name) for name in splits}, []
        for place in left:
            names = rule(paths[place]) - taken
            for name in sorted(names):
                splits.setdefault(name, []).append(place)
            unmatched += [place] * (not names)
        left = unmatched
    outer = of_folders(paths[0][:shared]) if paths else set()
    return dict.fromkeys(sorted(outer), range(len(paths))) if outer and len(splits) < 2 else splits


def choose(
    folder: str, paths: Sequence[str], splits: Splits, split: str | None, declared: bool = False
) -> list[int]:
    """The places of the wanted files, in order. `declared` splits are a README's."""
    everything = list(range(len(paths)))
    if split == ALL or (not splits and split in (None, "train")):
        return everything
    members = {name: frozenset(places) for name, places in sorted(splits.items())}
    strays = [paths[place] for place in sorted(set(everything).difference(*members.values()))]
    if split is None:
        held_out = any(named_in(name) - {"train"} for name in members)
        if len(set(members.values())) == 1 and not (strays and held_out):
            return everything
        also = f", and files that are in none: {some(strays, 3)}" * bool(strays)
        raise LayoutError(
            f"{folder} has the split{'s' * (len(members) > 1)} {some(members)}{also}. Pass split= "
            'to choose one, or split="all" to join everything'
        )
    alike = [name for name in members if KEYWORDS.get(name, name) == KEYWORDS.get(split, split)]
    if split not in members and len(alike) != 1:
        choices = some([*(members or ["train"]), ALL])
        raise LayoutError(f'{folder} has no split "{split}". Pass split=, one of {choices}')
    chosen = members.pop(split if split in members else alike[0])
    for other, theirs in members.items():
        if not declared and (both := chosen & theirs):
            raise LayoutError(
                f'by its name, {paths[min(both)]} in {folder} may be of the split "{split}" or of '
                f'"{other}". Give a pattern or a list in place of split='
            )
    warn_of_strays(folder, strays)
    return sorted(chosen)


def warn_of_strays(folder: str, strays: Sequence[str]) -> None:
    if strays:
        message = f"These are in no split of {folder}, and are left out: {some(strays, 3)}."
        warnings.warn(printable(f"{message} A pattern or a list reads any files."), stacklevel=2)
