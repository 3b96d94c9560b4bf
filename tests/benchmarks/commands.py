"""Time every command and API call, over sizes, classes, bands, options and kinds of input.

    python tests/benchmarks/commands.py [--size 512] [--only TEXT]

Each row is a whole process, start-up included. Scenes with many bands are made smaller, so that
none has more values than 12 bands of the full size. Run it twice: the first run compiles.
"""

import argparse
import shutil
import sys
import tempfile

import numpy as np
import pyogrio
import rasterio
import shapely
from cases import CACHE
from measure import RASTERSEG, measure
from rasterio import features
from rasterio.transform import from_origin
from rasterio.warp import transform_bounds
from rasterio.windows import Window
from scenes import PERIOD, class_map, field, training_squares

API = """
import sys, rasterseg
scene = rasterseg.open_scene(sys.argv[1])
result = rasterseg.segment(scene, rasterseg.fit(scene, sys.argv[2]))
rasterseg.write(result.labels, sys.argv[3])
"""
COPY = """
import sys, rasterio.shutil
rasterio.shutil.copy(sys.argv[1], sys.argv[2], compress="deflate", tiled=True, bigtiff="IF_SAFER")
"""


def save(path, size, tile, **profile):
    """Repeat a (band, y, x) tile over a square raster."""
    profile = {"crs": "EPSG:32633", "transform": from_origin(400000, 5200000, 10, 10)} | profile
    layout = {"tiled": True, "blockxsize": 512, "blockysize": 512} if "tiled" not in profile else {}
    with rasterio.open(
        path, "w", "GTiff", size, size, len(tile), dtype=tile.dtype, compress="deflate", zlevel=1,
        bigtiff="IF_SAFER", **layout, **profile,
    ) as target:  # fmt: skip
        strip = np.tile(tile, -(-size // tile.shape[2]))[:, :, :size]
        for top in range(0, size, tile.shape[1]):
            rows = min(tile.shape[1], size - top)
            target.write(strip[:, :rows], window=Window(0, top, size, rows))


def scene(size, classes=6, bands=6):
    size = min(size, int(size * (12 / bands) ** 0.5)) if size > 512 else size
    folder = CACHE / f"commands-{size}-{classes}-{bands}"
    if (folder / "complete").exists():
        return folder, size
    folder.mkdir(parents=True, exist_ok=True)
    rng, side = np.random.default_rng(0), min(size, PERIOD)
    truth = class_map(rng, classes)[:side, :side]
    means = 140 * rng.standard_normal((bands, classes), "f4") * min(1, (6 / bands) ** 0.5)
    image = np.stack([m[truth] + 150 * rng.standard_normal(truth.shape, "f4") for m in means])
    train = training_squares(rng, truth, 0.05, 6)
    save(folder / "image.tif", size, (3000 + image).astype("u2"))
    save(folder / "train.tif", size, train[None])
    if (classes, bands) == (6, 6):
        extras(folder, size, image, means, truth, train, rng)
    (folder / "complete").touch()
    return folder, size


def extras(folder, size, image, means, truth, train, rng):
    save(folder / "striped.tif", size, (3000 + image).astype("u2"), tiled=False)
    save(folder / "truth.tif", size, truth[None] + 1)
    squares = np.stack([((image - mean[:, None, None]) ** 2).sum(0) for mean in means.T])
    odds = np.exp((squares.min(0) - squares) / (2 * 150**2))
    save(folder / "p.tif", size, (10000 * odds / odds.sum(0)).astype("u2"))
    corner = from_origin(400000, 5200000, 10, 10)
    shapes, values = zip(*features.shapes(train, train > 0, transform=corner), strict=True)
    pyogrio.raw.write(
        folder / "train.gpkg", shapely.to_wkb([shapely.geometry.shape(s) for s in shapes]),
        [np.array(values, int)], ["cover"], crs="EPSG:32633", geometry_type="Polygon",
    )  # fmt: skip
    box = 399000, 5199000 - 10 * size, 401000 + 10 * size, 5201000
    west, south, east, north = transform_bounds("EPSG:32633", "EPSG:4326", *box)
    side = size // 3
    degrees = from_origin(west, north, (east - west) / side, (north - south) / side)
    heights = (3000 + 300 * field(rng, 60)[None]).astype("f4")
    save(folder / "dem.tif", side, heights, crs="EPSG:4326", transform=degrees)


def rows(size):
    """Each row's name, scene and arguments, with files named relative to the scene's folder."""
    usual, supervised = (size, 6, 6), "segment image.tif --labels train.tif"
    yield "--help", usual, "--help"
    for classes, bands in ((2, 3), (6, 6), (20, 6), (6, 30), (6, 200)):
        yield f"segment, {classes} classes, {bands} bands", (size, classes, bands), supervised
    for options in (
        "--distribution student --components 8",
        "--distribution histogram",
        "--fit-on all",
        "--segments 1=3,2=2",
        "--shading shared",
        "--shading segment --shading-form scalar",
        "--method none",
        "--method diffusion",
        "--method bp+diffusion",
        "--method gibbs",
        "--dem dem.tif",
        "--save-probabilities OUT/p.tif",
    ):
        yield f"segment {options.replace('OUT/', '')}", usual, f"{supervised} {options}"
    yield "segment --classes 6", usual, "segment image.tif --classes 6"
    yield "segment, vector labels", usual, "segment image.tif --labels train.gpkg"
    yield "segment, dense labels", usual, "segment image.tif --labels truth.tif"
    yield "segment, striped file", usual, "segment striped.tif --labels train.tif"
    yield "fit", usual, "fit image.tif --labels train.tif -o KEEP/model.json --overwrite"
    yield "segment --model", usual, "segment image.tif --model KEEP/model.json"
    yield "smooth", usual, "smooth p.tif"
    yield "smooth --method diffusion", usual, "smooth p.tif --method diffusion"
    yield "smooth --guide", usual, "smooth p.tif --guide image.tif"
    yield "GDAL's copy of smooth's input", usual, "COPY p.tif OUT/copy.tif"
    yield "evaluate", usual, "evaluate truth.tif --reference truth.tif"
    yield "series, 2 dates", usual, "series image.tif striped.tif --labels train.tif -o OUT/maps"
    yield "API: open, fit, segment, write", usual, "API image.tif train.tif OUT/labels.tif"


def run(folder, line, keep):
    with tempfile.TemporaryDirectory() as out:
        first, *words = line.split()
        if first in ("segment", "smooth"):
            words += ["-o", "OUT/labels.tif"]
        words = [str(folder / w) if (folder / w).is_file() else w for w in words]
        words = [word.replace("OUT/", f"{out}/").replace("KEEP/", f"{keep}/") for word in words]
        script = {"API": API, "COPY": COPY}.get(first)
        return measure(
            [sys.executable, "-c", script, *words] if script else [*RASTERSEG, first, *words]
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--size", type=int, nargs="+", default=[512, 8192])
    parser.add_argument("--only", nargs="+", default=[""], help="rows that contain any of these")
    args = parser.parse_args()
    kept = tempfile.mkdtemp()
    for full_size in args.size:
        for name, shape, line in rows(full_size):
            if any(text in name for text in args.only):
                folder, side = scene(*shape)
                seconds, megabytes = run(folder, line, kept)
                print(f"{name:48} {side:5}² {seconds:7.2f} s {megabytes:6.0f} MB", flush=True)
    shutil.rmtree(kept)
