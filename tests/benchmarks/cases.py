"""The scenes and splits of the benchmarks, built once into a cache folder.

Each is image.tif, train.tif and test.tif on one grid, where label 0 is "none". On real scenes a
quarter of the ground trains, in square blocks, and the rest tests. A name such as
`everest@48+20` asks for blocks of 48 pixels shifted by 20, and `rough-2048@7` for seed 7.
"""

import os
import tempfile
from pathlib import Path

import numpy as np
import rasterio
from rasterio.enums import Resampling
from rasterio.vrt import WarpedVRT
from scenes import write_scene

DATA = Path(os.environ.get("RASTERSEG_DATA", Path(__file__).resolve().parents[3] / "shared/data"))
CACHE = Path(tempfile.gettempdir()) / "rasterseg-cases"
CASES = {
    "everest": ["everest"],
    "debris": [f"debris-{tile}" for tile in (104, 107, 113, 151, 157)],
    "carolina": ["carolina"],
    "plain": ["plain-2048"],
    "rough": ["rough-2048"],
    "shaded": ["shaded-2048"],
}


def read(path):
    with rasterio.open(path) as source:
        return source.read(), {"crs": source.crs, "transform": source.transform}


def write(path, values, grid):
    count, height, width = values.shape
    with rasterio.open(
        path, "w", "GTiff", width, height, count, dtype=values.dtype, **grid
    ) as target:
        target.write(values)


def write_split(folder, image, truth, grid, block, shift=0):
    y, x = np.indices(truth.shape[1:]) + shift
    trains = (y // block % 2 == 0) & (x // block % 2 == 0)
    write(folder / "image.tif", image, grid)
    write(folder / "train.tif", np.where(trains, truth, 0).astype("u1"), grid)
    write(folder / "test.tif", np.where(trains, 0, truth).astype("u1"), grid)


def everest():
    rgb, grid = read(DATA / "everest/LE71400412000304SGS00_RGB.tif")
    nir, _ = read(DATA / "everest/LE71400412000304SGS00_B4.tif")
    shape = {"height": rgb.shape[1], "width": rgb.shape[2]}
    with (
        rasterio.open(DATA / "everest/dem_90m_fitted_wgs84.tif") as source,
        WarpedVRT(source, resampling=Resampling.cubic, dtype="float32", **grid, **shape) as dem,
    ):
        height = dem.read()
    slope = np.degrees(np.arctan(np.hypot(*np.gradient(height[0], 30))))
    image = np.concatenate([rgb, nir, height, slope[None]]).astype("f4")
    return image, read(DATA / "everest/labels_rgi.tif")[0] + 1, grid, 64


def debris(tile):
    image, grid = read(DATA / f"debris/image{tile}.tif")
    return image, read(DATA / f"debris/label{tile}.tif")[0] + 1, grid, 50


def carolina():
    folder, inside = DATA / "north-carolina", np.s_[:, 30:410, 35:460]
    bands = [read(folder / f"lsat7_2000_{band}.tif") for band in (10, 20, 30, 40, 50)]
    grid = bands[0][1]
    grid["transform"] @= rasterio.Affine.translation(35, 30)
    image = np.concatenate([values for values, _ in bands])
    return image[inside], read(folder / "strata.tif")[0][inside].clip(0), grid, 32


def build(name):
    """The folder of one scene, such as `everest`, `debris-104` or `plain-8192`."""
    folder = CACHE / name
    if not (folder / "complete").exists():
        folder.mkdir(parents=True, exist_ok=True)
        scene, _, variant = name.partition("@")
        kind, *number = scene.split("-")
        real = {"everest": everest, "debris": debris, "carolina": carolina}
        if kind in real:
            *data, block = real[kind](*number)
            write_split(folder, *data, *map(int, (variant or str(block)).split("+")))
        else:
            write_scene(kind, int(number[0]), folder, int(variant or 0))
        (folder / "complete").touch()
    return folder


def folders(case):
    """The scenes of a case, such as `debris`, `debris@40+10` or `plain-8192`."""
    name, at, variant = case.partition("@")
    return [build(scene + at + variant) for scene in CASES.get(name, [name])]
