"""Folders import downwards only, and no modules import each other. See docs/development.md."""

import ast
from graphlib import TopologicalSorter
from pathlib import Path

import rasterseg

PACKAGE = Path(rasterseg.__file__).parent
# From the bottom. Folders of one layer do not import each other.
LAYERS = [
    {"errors", "declarations"},
    {"options", "raster"},
    {"kernels", "report"},
    {"chunked", "features", "shading"},
    {"io", "classifiers"},
    {"model", "scenes", "zonal"},
    {"labels"},
    {"mapping", "accuracy"},
    {"sampling"},
    {"tuning"},
    {"learning"},
    {"api"},
    {"jobs"},
    {"glaciers"},
    {"cli"},
    {"__init__", "__main__"},
]
RANK = {folder: rank for rank, layer in enumerate(LAYERS) for folder in layer}
ON_ONE_ARRAY = {"kernels", "features", "shading", "classifiers", "model"}


def imports():
    """(importing module, imported module), also from inside functions."""
    for path in PACKAGE.rglob("*.py"):
        importer = ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts)
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.ImportFrom):
                for alias in node.names:
                    name = f"{node.module}.{alias.name}"
                    is_module = (PACKAGE.parent / f"{name.replace('.', '/')}.py").exists()
                    yield importer, name if is_module else node.module
            elif isinstance(node, ast.Import):
                yield from ((importer, alias.name) for alias in node.names)


IMPORTS = sorted(set(imports()))
OWN = [(importer, module) for importer, module in IMPORTS if module.startswith("rasterseg.")]


def folder(module):
    return module.split(".")[1]


def test_every_folder_has_a_layer():
    assert {path.stem for path in PACKAGE.iterdir()} - {"__pycache__", "py"} == set(RANK)


def test_no_folder_imports_one_above_or_beside_it():
    wrong = [
        (importer, module)
        for importer, module in OWN
        if folder(module) != folder(importer) and RANK[folder(module)] >= RANK[folder(importer)]
    ]
    assert not wrong


def test_no_modules_import_each_other():
    graph = TopologicalSorter()
    for importer, module in OWN:
        graph.add(importer, module)
    assert len(list(graph.static_order())) > 100  # A cycle raises an error.


def test_the_maths_knows_nothing_of_dask_or_rasters_on_disk():
    wrong = [
        (importer, module)
        for importer, module in IMPORTS
        if folder(importer) in ON_ONE_ARRAY
        and module.split(".")[0] in ("dask", "distributed", "xarray", "rasterio")
    ]
    assert not wrong


def test_only_the_command_line_knows_click():
    assert {folder(importer) for importer, module in IMPORTS if module == "click"} == {"cli"}
