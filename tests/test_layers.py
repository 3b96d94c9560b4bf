"""Layers import downwards only."""

import ast
from pathlib import Path

import rasterseg

PACKAGE = Path(rasterseg.__file__).parent
# From the bottom. Modules at the top of the package hold shared records, and lie below them all.
RANK = {
    "kernels": 1,
    "model": 2,
    "chunked": 3,
    "io": 3,
    "learning": 4,
    "api": 5,
    "glaciers": 6,
    "cli": 7,
}
HIGHEST_WITHOUT = {"dask": 2, "xarray": 2, "rasterio": 2, "click": 6}


def imports():
    for path in PACKAGE.rglob("*.py"):
        layer = path.relative_to(PACKAGE).parts[0]
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.ImportFrom):
                yield path.name, layer, node.module.split(".")
            elif isinstance(node, ast.Import):
                yield from ((path.name, layer, alias.name.split(".")) for alias in node.names)


def test_no_layer_imports_one_above_or_beside_it():
    wrong = [
        (layer, name, module)
        for name, layer, module in imports()
        if module[0] == "rasterseg"
        and len(module) > 1
        and module[1] in RANK
        and name != "__main__.py"
        if module[1] != layer and RANK[module[1]] >= RANK.get(layer, 0)
    ]
    assert not wrong


def test_the_maths_knows_nothing_of_dask_or_files():
    wrong = [
        (layer, name, module)
        for name, layer, module in imports()
        if layer in RANK and RANK[layer] <= HIGHEST_WITHOUT.get(module[0], 0)
    ]
    assert not wrong
