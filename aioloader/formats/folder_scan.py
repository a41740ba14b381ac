"""Finding the samples of an image or audio folder. All of it blocks."""

import itertools
import os
import posixpath
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from aioloader.errors import StorageError, printable
from aioloader.formats import metadata
from aioloader.formats.layout import media, splits
from aioloader.formats.layout.card import Config
from aioloader.formats.layout.media import Arrangement, Run
from aioloader.formats.layout.wanted import ALL, LayoutError, Wanted, some
from aioloader.formats.shared import sources
from aioloader.formats.zip.folders import ZipFiles, Zips, zips_at
from aioloader.storage import locations, patterns
from aioloader.storage.files import Files
from aioloader.storage.paths import PathList
from aioloader.storage.trees import Tree, as_on_disk, open_tree


class FolderIndex(NamedTuple):
    paths: PathList
    start: str
    """The folder that the paths start from."""
    classes: list[str]
    ends: Sequence[int] = ()
    """Of each run of samples with one label."""
    labels: Sequence[int] = ()
    rows: metadata.PackedRows | None = None
    """The samples, if metadata gives them. `paths` then has each one's first file."""
    reordered: bool = False
    """The rows don't name the files in the order of their paths."""
    zips: Zips = Zips()


class Request(NamedTuple):
    """What a dataset looks for."""

    field: str
    nouns: str
    endings: tuple[str, ...]
    classes: list[str] | None
    wanted: Wanted
    metadata: Mapping[str, Any] | None
    """Options for its reader, or None to pass it over."""

    def claims(self, name: str) -> bool:
        return name.lower().endswith(self.endings)


class _Folder(NamedTuple):
    """One entry of a source, scanned."""

    root: str
    paths: PathList
    arranged: Arrangement
    classes: set[str]
    metadata: list[str]
    whole: bool = True
    """False under a pattern."""


def scan(files: ZipFiles, entries: Sequence[str], request: Request) -> FolderIndex:
    folders = []
    for entry in entries:
        if zips := zips_at(files, entry):
            alone = len(entries) == len(zips) == 1
            for location in zips:
                tree = files.zips.add(
                    files.open(location), request.classes or (), request.claims, alone
                )
                folders.append(_scan_folder(files, tree, request, alone, True))
            continue
        pattern = sources.pattern_in(files, entry)
        if len(entries) == 1:
            scanned = (
                bool(pattern) or not request.claims(sources.name_of(entry)) or os.path.isdir(entry)
            )
        else:
            scanned = not request.wanted.v1 and (
                "/" in pattern
                if pattern
                else sources.is_listable(files, entry, request.claims, len(entries))
            )
        if pattern or not scanned:
            request.wanted.refuse_choice(locations.shown(entry))
        if scanned:
            alone = len(entries) == 1 and not pattern
            folders.append(
                _scan_folder(files, _tree(files, entry, request), request, alone, not pattern)
            )
        else:
            folders.append(_named_files(files, entry, request, len(entries)))
    name = sources.shown(entries)
    if any(folder.metadata for folder in folders):
        return _from_metadata(files, name, folders, request)._replace(zips=files.zips)
    return _from_folders(name, folders, request)._replace(zips=files.zips)


def _named_files(files: Files, entry: str, request: Request, among: int) -> _Folder:
    paths = PathList()
    for location in sources.find_in(files, entry, request.claims, request.wanted, among).files:
        paths.append(location)
    return _Folder("", paths, Arrangement([Run(0, len(paths), "")], [], []), set(), [])


def _tree(files: Files, entry: str, request: Request) -> Tree:
    return files.call(
        lambda storage: open_tree(storage, entry, request.claims, not request.wanted.v1)
    )


def _scan_folder(files: Files, tree: Tree, request: Request, alone: bool, whole: bool) -> _Folder:
    subfolders, top_files = tree.top()
    wanted, root = request.wanted, locations.shown(tree.root)
    told = whole and not wanted.v1 and (alone or wanted.chooses)
    config = sources.config_of(files, tree.root, top_files if told else (), wanted)
    del top_files
    asked = sorted(set(subfolders).intersection(request.classes or ()))
    if asked and not any(map(splits.named_in, subfolders)) and config == Config():
        walked: Iterator[str] = itertools.chain.from_iterable(map(tree.walk, asked))
    else:
        walked = tree.walk("")
    paths, runs, tables = _listed(walked, request.claims)
    if wanted.v1:
        return _Folder(tree.root, paths, Arrangement(runs, [], []), set(subfolders), [])

    def has_empty(folder: str) -> bool:
        return any(next(tree.walk(folder + n), None) is None for n in _subfolders(tree, folder))

    wanted = wanted if told else wanted._replace(split=ALL)
    arranged = media.arrange(root, paths, runs, config, wanted, request.classes, has_empty)
    labelled = [run for run in (*arranged.chosen, *arranged.others) if run.class_name]
    classes = {run.steps[0] for run in labelled}
    for base in {run.base for run in labelled} if not config.globs else ():
        classes.update(_subfolders(tree, base))
    if request.metadata is None or request.classes is not None:
        tables = []
    inside = {up for run in arranged.chosen for up in _ancestors(run.folder)} if tables else ()
    tables = [path for path in tables if posixpath.dirname(path) in inside]
    tables = metadata.naming_files(files, tree.root, tables, request.metadata or {})
    return _Folder(tree.root, paths, arranged, classes, tables, whole)


def _subfolders(tree: Tree, folder: str) -> list[str]:
    return tree.top(folder.rstrip("/"))[0]


def _ancestors(folder: str) -> Iterator[str]:
    """Itself too, and the root, each without a closing slash."""
    yield ""
    while folder:
        yield (folder := folder.rpartition("/")[0])


def _listed(
    walked: Iterator[str], claims: Callable[[str], bool]
) -> tuple[PathList, list[Run], list[str]]:
    """The media, their runs, and the metadata files."""
    paths, starts, tables, last = PathList(), [], [], None
    for path in walked if os.sep == "/" else (path.replace(os.sep, "/") for path in walked):
        folder, slash, name = path.rpartition("/")
        if claims(name):
            if folder != last:
                starts.append((len(paths), as_on_disk(folder + slash)))
                last = folder
            paths.append(path)
        elif name.lower() in metadata.READERS:
            tables.append(path)
    edges = itertools.pairwise([*starts, (len(paths), "")])
    return paths, [Run(start, stop, folder) for (start, folder), (stop, _) in edges], tables


def _from_folders(name: str, folders: list[_Folder], request: Request) -> FolderIndex:
    present = set[str]().union(*(folder.classes for folder in folders))
    labelled = any(run.class_name for folder in folders for run in folder.arranged.chosen)
    classes = sorted(present) * labelled if request.classes is None else request.classes
    if not any(folder.root for folder in folders):  # files that are named one by one
        classes = []
    numbers = {class_name: label for label, class_name in enumerate(classes)}
    taken = [(folder, run) for folder in folders for run in _runs(folder, numbers, request)]
    if not (count := sum(run.stop - run.start for _, run in taken)):
        where = f"{name} under the folders {classes}" if classes else name
        raise StorageError(
            f"found no {request.nouns} in {where}. Looked for {' '.join(request.endings)}"
        )
    missing, unused = [c for c in classes if c not in present], sorted(present.difference(classes))
    if missing and unused:
        _warn(
            f"{name} has no folder for the classes {missing[:5]}, and its folders {unused[:5]} are "
            "not among the classes. Is a name misspelt?"
        )
    ends = list(itertools.accumulate(run.stop - run.start for _, run in taken))
    paths, start = folders[0].paths, folders[0].root if len(folders) == 1 else ""
    if len(folders) > 1 or count < len(paths) or ends != [run.stop for _, run in taken]:
        paths = PathList()
        for folder, run in taken:
            for path in map(folder.paths.__getitem__, range(run.start, run.stop)):
                paths.append(
                    path if start or not folder.root else locations.join(folder.root, path)
                )
    if not classes:
        return FolderIndex(paths, start, [])
    return FolderIndex(paths, start, classes, ends, [numbers[run.steps[0]] for _, run in taken])


def _runs(folder: _Folder, labels: Mapping[str, int], request: Request) -> list[Run]:
    """Those that are samples, in their order."""
    chosen, _, loose = folder.arranged
    if request.classes == [] and not request.wanted.chooses:
        return sorted([*loose, *chosen])
    runs, root = chosen, locations.shown(folder.root)
    if labels:
        bases = dict.fromkeys(run.base for run in chosen)
        bare = bases.keys() - {run.base for run in chosen if run.class_name}
        if bare and (request.classes is None or len(bases) > 1 or not folder.root):
            where = f"{root.rstrip('/')}/{min(bare)}" if root else locations.shown(folder.paths[0])
            raise LayoutError(
                f"{where} has no class folders, as the rest of the source has, so only some "
                f"{request.nouns} would have a label. Load it apart, or pass classes=[] for none"
            )
        loose = [*loose, *(run for run in chosen if not run.class_name)]
        ranks = {base: rank for rank, base in enumerate(bases)}
        runs = [run for run in chosen if run.class_name in labels]
        runs.sort(key=lambda run: (ranks[run.base], labels[run.steps[0]]))
    if loose and not request.classes:
        _warn(
            f"{sum(run.stop - run.start for run in loose)} {request.nouns} lie directly in "
            f"{root.rstrip('/')}/{loose[0].folder}, beside its folders, and are left out. Move "
            "them into one, or pass classes=[] to take all without labels."
        )
    return runs


def _from_metadata(
    files: Files, name: str, folders: list[_Folder], request: Request
) -> FolderIndex:
    paths, rows = PathList(), metadata.PackedRows()
    for folder in folders:
        chosen, _, loose = folder.arranged
        described = set(map(posixpath.dirname, folder.metadata))
        covered = {run.base for run in chosen if not described.isdisjoint(_ancestors(run.folder))}
        if bare := sorted({run.base for run in chosen} - (covered if described else set())):
            where = locations.join(folder.root, bare[0]) if folder.root else folder.paths[0]
            raise LayoutError(
                f"{locations.shown(where)} has no metadata, as the rest of {name} has. Load it "
                "apart, or pass metadata=False"
            )
        runs = chosen if request.wanted.chooses else [*loose, *chosen]
        listed = set(map(folder.paths.__getitem__, range(len(folder.paths))))
        ours = {folder.paths[place] for run in runs for place in range(run.start, run.stop)}
        unnamed = set(ours)
        options = request.metadata or {}
        for row, named in metadata.read_rows(
            files, folder.root, folder.metadata, options, request.field, listed
        ):
            unnamed.difference_update(named)
            if named[0] in ours or (folder.whole and named[0] not in listed):  # that one will fail
                paths.append(locations.join(folder.root, named[0]))
                rows.append(row)
        if unnamed:
            _warn(
                f"No row of the metadata in {locations.shown(folder.root)} names these, so they "
                f"are left out: {some(sorted(unnamed), 3)}. metadata=False reads every file."
            )
    keys = (patterns.walk_order(paths[place]) for place in range(len(paths)))
    reordered = any(first >= second for first, second in itertools.pairwise(keys))
    return FolderIndex(paths, "", [], rows=rows, reordered=reordered)


def _warn(message: str) -> None:
    warnings.warn(printable(message), stacklevel=3)
