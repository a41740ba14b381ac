"""The package's modules import each other in one direction."""

import pytest

grimp = pytest.importorskip("grimp", reason="grimp is not installed")

SHORTCUTS = {
    "aioloader.datasets.batchable": "aioloader.loader",  # Dataset.batch
    "aioloader.datasets.base": "aioloader.streams.stream",  # Dataset.stream
}


def test_no_imports_form_a_circle_not_even_late_ones_or_those_for_types():
    graph = grimp.build_graph("aioloader", exclude_type_checking_imports=False, cache_dir=None)
    for importer, imported in SHORTCUTS.items():
        assert graph.direct_import_exists(importer=importer, imported=imported)
        graph.remove_import(importer=importer, imported=imported)
    circles = [
        " -> ".join((module, *way_back))
        for module in sorted(graph.modules)
        for imported in sorted(graph.find_modules_directly_imported_by(module) - {module})
        if (way_back := graph.find_shortest_chain(imported, module))
    ]
    assert circles == []
