"""The splits and classes of a folder with a file for each sample.

There may be millions, so they are handled a folder at a time wherever their own names don't matter.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from aioloader.formats.layout import splits, tables
from aioloader.formats.layout.card import Config
from aioloader.formats.layout.wanted import ALL, LayoutError, Wanted
from aioloader.storage.paths import PathList

_DEEPEST_SPLIT = 3
_NAMES_JUDGED = 1000


class Run(NamedTuple):
    """Files that follow one another in a listing, and lie in one folder."""

    start: int
    stop: int
    folder: str
    """From the root, with a closing slash. So is `base`."""
    base: str = ""
    """The folder whose subfolders are the classes."""

    @property
    def steps(self) -> list[str]:
        return self.folder.removeprefix(self.base).split("/")[:-1]

    @property
    def class_name(self) -> str | None:
        return next(iter(self.steps), None)


class Arrangement(NamedTuple):
    chosen: list[Run]
    others: list[Run]
    """Of the config's other splits."""
    loose: list[Run]
    """They lie beside the splits' folders."""


def arrange(
    root: str,
    paths: PathList,
    runs: list[Run],
    config: Config,
    wanted: Wanted,
    classes: Sequence[str] | None,
    is_empty: Callable[[str], bool],
) -> Arrangement:
    """`is_empty` tells whether a folder has a subfolder with no file of any kind in it."""
    if config.globs:
        files, names = _one_by_one(runs), [paths[place] for place in range(len(paths))]
        if declared := tables.declared_splits(root, names, config, wanted):
            for split, places in declared.items():
                base = config.start_of(split)
                for place in places:
                    files[place] = files[place]._replace(base=base)
            chosen = tables.choose_declared(root, names, declared, config, wanted)
            inside = sorted(set[int]().union(*declared.values()))
            based, _ = _by_folders([files[place] for place in inside], wanted, classes, is_empty)
            taken = set(chosen)
            return _parted(based, [rank for rank, place in enumerate(inside) if place in taken], [])
    runs = [
        run._replace(base=config.folder) for run in runs if run.folder.startswith(config.folder)
    ]
    runs, named = _by_folders(runs, wanted, classes, is_empty)
    loose: list[Run] = []
    if named:
        loose = [run for place, run in enumerate(runs) if named[place] is None]
        runs = [run for place, run in enumerate(runs) if named[place] is not None]
        sets, names = [found for found in named if found is not None], [r.folder for r in runs]
    elif wanted.split != ALL and _files_name_splits(paths, runs, wanted):
        runs = _one_by_one(runs)
        names = [paths[run.start] for run in runs]
        sets = [splits.named_in(name.rpartition("/")[2]) for name in names]
    else:
        sets, names = [], [run.folder for run in runs]
    members: dict[str, list[int]] = {}
    for place, found in enumerate(sets):
        for split in found:
            members.setdefault(split, []).append(place)
    try:
        return _parted(runs, splits.choose(root, names, members, wanted.split), loose)
    except LayoutError as error:
        hint = ". If those folders are classes, name them in classes=" * (
            bool(named) and not wanted.split
        )
        raise LayoutError(f"{error}{hint}") from None


def _parted(runs: list[Run], chosen: list[int], loose: list[Run]) -> Arrangement:
    taken = set(chosen)
    others = [run for place, run in enumerate(runs) if place not in taken]
    return Arrangement([runs[place] for place in chosen], others, loose)


def _one_by_one(runs: list[Run]) -> list[Run]:
    return [Run(n, n + 1, run.folder, run.base) for run in runs for n in range(run.start, run.stop)]


def _files_name_splits(paths: PathList, runs: list[Run], wanted: Wanted) -> bool:
    """Only if most do: a few photos of a train or of a test tube make no split."""
    if not runs:
        return False
    places = range(runs[0].start, runs[-1].stop)

    def named(place: int) -> set[str]:
        return splits.named_in(paths[place].rpartition("/")[2])

    judged = [named(place) for place in places[:: len(places) // _NAMES_JUDGED + 1]]
    if 2 * sum(map(bool, judged)) <= len(judged):
        return False
    return wanted.split is not None or len(set[str]().union(*map(named, places))) > 1


def _by_folders(
    runs: list[Run], wanted: Wanted, classes: Sequence[str] | None, is_empty: Callable[[str], bool]
) -> tuple[list[Run], list[set[str] | None]]:
    """The runs with their bases, and the splits of each, if one level of folders is of splits.

    That level may lie under a lone folder such as `data/`, or under the classes.
    """
    steps = [run.steps for run in runs]
    shared = 0
    for level in range(_DEEPEST_SPLIT):
        deep = [path for path in steps if len(path) > level]
        names = {path[level] for path in deep}
        if not names or (level > shared and any(0 < len(path) <= level for path in steps)):
            break
        if _are_splits(deep, level, level == shared, wanted, classes):
            parent = next(r.base for r in runs if r.steps) + "".join(
                f"{s}/" for s in deep[0][:level]
            )
            if len(names) == 1 and level == shared and is_empty(parent):
                break  # a class `train`, beside one that has no files here
            depth = level + 1 if level == shared else shared
            # An archive that is unpacked into a folder of its own name gives train/train/.
            plain = {p[level] for p in deep if p[level + 1 : level + 2] != [p[level]]}
            doubled = names - plain - set(classes or ()) if level == shared else set()
            based = []
            for run, path in zip(runs, steps, strict=True):
                above = path[: depth + (len(path) > level and path[level] in doubled)]
                based.append(run._replace(base=run.base + "".join(f"{step}/" for step in above)))
            return based, [splits.named_in(p[level]) if len(p) > level else None for p in steps]
        shared += level == shared and len(names) == 1 and names.isdisjoint(classes or ())
    return runs, []


def _are_splits(
    paths: list[list[str]], level: int, on_top: bool, wanted: Wanted, classes: Sequence[str] | None
) -> bool:
    names = {path[level] for path in paths}
    below = {path[level + 1] for path in paths if len(path) > level + 1}
    if classes and not names.isdisjoint(classes) and below.isdisjoint(set(classes) - names):
        return False
    exact = {name for name in names if name.lower() in splits.KEYWORDS}
    found = [splits.named_in(name) for name in names]
    if all(found):
        # bullet_train/ and freight_train/ are classes.
        several = len(set[str]().union(*found)) > 1
        return several or (on_top and (len(names) == 1 or exact == names))
    if not on_top or not (alike := splits.named_alike(names)):
        return False
    # train/ and test/ among others are splits if there are classes in them, or one is asked for.
    return wanted.chooses or any(len(path) > level + 1 for path in paths if path[level] in alike)
