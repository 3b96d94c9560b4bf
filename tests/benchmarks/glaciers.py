"""Accuracy and speed of `rasterseg glaciers map`, through the command line.

    python tests/benchmarks/glaciers.py splits [CASE...]   IoU on held-out ground, beside a forest
    python tests/benchmarks/glaciers.py transfer           each debris tile from another's labels
    python tests/benchmarks/glaciers.py paper              scored on the labels that it learned from
    python tests/benchmarks/glaciers.py aster FOLDER       a full-size scene, beside GRASS i.smap

Cases are those of cases.py. The first run of `aster` only builds its scene.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
from cases import CASES, folders, read, write
from measure import RASTERSEG, measure
from scoreboard import HERE, score

sys.path.insert(0, str(HERE.parent))
from support import valley_glaciers as valleys

import rasterseg

ASTER = (4999, 5599)
TILED = {"tiled": True, "compress": "deflate"}


def mapped(folder, scratch, *options):
    """The classes of a case's scene. The results stay in `scratch`."""
    image, grid = read(folder / "image.tif")
    write(scratch / "dem.tif", image[[4 if folder.name.startswith("everest") else 8]], grid)
    files = [folder / "image.tif", "--dem", scratch / "dem.tif", "-o", scratch, "--overwrite"]
    measure([*RASTERSEG, "glaciers", "map", *files, *options])
    return read(scratch / "classes.tif")[0]


def scores(found, truth):
    """Accuracy and IoU in per cent, where the truth is not 0."""
    found, truth = found[truth > 0], truth[truth > 0]
    both, either = (found == 2) & (truth == 2), (found == 2) | (truth == 2)
    return 100 * (found == truth).mean(), 100 * both.sum() / either.sum()


def from_all_labels(folder, scratch):
    (train, grid), (test, _) = read(folder / "train.tif"), read(folder / "test.tif")
    write(scratch / "all.tif", train + test, grid)
    return scores(mapped(folder, scratch, "--labels", scratch / "all.tif"), train + test)


def show(title, results):
    accuracy, iou = np.mean(results, 0)[:2]
    each = " ".join(f"{result[1]:.1f}" for result in results)
    print(f"{title:28} accuracy {accuracy:.1f}  IoU {iou:.1f}  ({each})", flush=True)


def splits(scratch, *cases):
    for case in cases or ("debris", "everest"):
        results = [
            scores(mapped(f, scratch, "--labels", f / "train.tif"), read(f / "test.tif")[0])
            for f in folders(case)
        ]
        show(case, results)
        show(f"{case}, forest", [score("forest", f, [], False) for f in folders(case)])


def paper(scratch):
    for case in ("debris", "everest"):
        show(case, [from_all_labels(folder, scratch) for folder in folders(case)])


def transfer(scratch):
    """Tiles 104, 107 and 113 are of one region, and 151 and 157 of another."""
    tiles, results = dict(zip(CASES["debris"], folders("debris"), strict=True)), []
    for teacher, pupil in ((113, 104), (104, 107), (107, 113), (157, 151), (151, 157)):
        from_all_labels(tiles[f"debris-{teacher}"], scratch)
        model, folder = (
            (scratch / "model.json").replace(scratch / "m.json"),
            tiles[f"debris-{pupil}"],
        )
        truth = read(folder / "train.tif")[0] + read(folder / "test.tif")[0]
        results.append(scores(mapped(folder, scratch, "--model", model), truth))
    show("from a neighbouring tile", results)


def build_aster(folder, truth):
    """The product, and for GRASS its stacked bands with labels on a sixty-fourth of the ground."""
    valleys.save_scene(folder / "scene", truth, 2015, **TILED)
    valleys.save_ground(folder, ASTER, **TILED)
    scene = rasterseg.open_scene(folder / "scene", dem=folder / "dem.tif")
    grid = {"crs": scene.rio.crs, "transform": scene.rio.transform()}
    write(folder / "stack.tif", np.nan_to_num(scene.values), grid | {"interleave": "band"})
    rows, columns = np.ogrid[: ASTER[0], : ASTER[1]]
    some = (rows // 240 % 8 == 0) & (columns // 160 % 8 == 0)
    write(folder / "train.tif", (truth * some)[None], grid)


def aster(scratch, folder, *tools):
    folder, truth = Path(folder), valleys.cover(ASTER, 20)
    if not (folder / "train.tif").exists():
        return build_aster(folder, truth)
    inputs = [folder / "scene", "--dem", folder / "dem.tif", "--outlines", folder / "outlines.gpkg"]
    stacked = [folder / "stack.tif", folder / "train.tif", scratch / "classes.tif"]
    commands = {
        "rasterseg": [*RASTERSEG, "glaciers", "map", *inputs, "-o", scratch, "--overwrite"],
        "smap": [HERE / "grass-smap.sh", *stacked],
    }
    for tool in tools or commands:
        seconds, megabytes = measure(commands[tool], MAXSIG="5")
        right = (read(scratch / "classes.tif")[0][0] == truth).mean()
        print(f"{tool:10} {seconds:6.1f} s {megabytes:6.0f} MB {100 * right:6.1f} %", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        chosen = {f.__name__: f for f in (splits, transfer, paper, aster)}[sys.argv[1]]
        chosen(Path(temporary), *sys.argv[2:])
