"""Virtual HDF5 datasets, which give their fill value, with no error, for what a source lacks."""

import os
from typing import Any

_DEEPEST = 16


def fault_in_sources(dataset: Any, depth: int = 0) -> str | None:
    """Why a dataset would not give its sources' data. None if it would, or isn't virtual."""
    import h5py

    if depth > _DEEPEST:
        return "whose sources refer to each other"
    own = dataset.file.filename
    for source in dataset.virtual_sources() if dataset.is_virtual else ():
        if source.file_name == ".":
            fault = _fault_in(dataset.file, source, depth)
        elif (path := _located(source.file_name, own)) is None:
            fault = f"whose source {source.file_name} is missing"
        else:
            with h5py.File(path, "r") as root:
                fault = _fault_in(root, source, depth)
        if fault is not None:
            return fault
    return None


def _located(name: str, own: str) -> str | None:
    """In HDF5's order: the path if it is absolute, beside the file, the working directory."""
    short = os.path.basename(name) if os.path.isabs(name) else name
    places = [name] * os.path.isabs(name) + [os.path.join(os.path.dirname(own), short), short]
    return next(filter(os.path.exists, places), None)


def _fault_in(root: Any, source: Any, depth: int) -> str | None:
    import h5py

    stored, named = root.get(source.dset_name), f'"{source.dset_name}"'
    if not isinstance(stored, h5py.Dataset):
        return f"whose source {source.file_name} has no dataset {named}"
    if not _covers(stored, source):
        return f"that takes more from {named} in {source.file_name} than its {stored.shape}"
    return fault_in_sources(stored, depth + 1)


def _covers(stored: Any, source: Any) -> bool:
    from h5py import h5s

    taken = source.src_space
    if taken.get_select_type() == h5s.SEL_ALL:
        return bool(stored.size >= source.vspace.get_select_npoints())
    if taken.get_select_type() == h5s.SEL_NONE:
        return True
    if taken.is_regular_hyperslab() and any(
        h5s.UNLIMITED in sizes for sizes in taken.get_regular_hyperslab()[2:]
    ):
        return True  # it takes as much as there is
    _, last = taken.get_select_bounds()
    return len(last) == stored.ndim and all(map(int.__lt__, last, stored.shape))
