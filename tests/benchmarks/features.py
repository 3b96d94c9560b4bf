"""Time the reading of a full-size ASTER scene, with and without features.

python tests/benchmarks/features.py FOLDER [CHUNK]

The first run builds the scene in FOLDER: VNIR and TIR as compressed tiles, and a DEM in degrees.
"""

import resource
import sys
import time
from datetime import datetime
from pathlib import Path

import dask
import numpy as np
from affine import Affine
from scipy.ndimage import zoom

sys.path.insert(0, str(Path(__file__).parents[1]))
from support.input_files import save
from support.sensor_products import aster_counts, save_aster

from rasterseg.glaciers.features import Features, add_features
from rasterseg.scenes.open import open_scene

SHAPE = (4999, 5599)
TILED = {"tiled": True, "compress": "deflate"}
GROUPS = tuple(group for group in Features().groups if group != "aspect")


def build(folder):
    rng = np.random.default_rng(0)
    ground = np.kron(rng.random((250, 280), np.float32), np.ones((20, 20), np.float32))
    ground = (0.6 * ground + 0.05 * rng.random(ground.shape, np.float32))[: SHAPE[0], : SHAPE[1]]
    values = dict.fromkeys(["1", "2", "3N"], ground)
    values |= dict.fromkeys(["10", "11", "12", "13", "14"], 290 - 40 * ground)
    save_aster(folder, aster_counts(values), moment=datetime(2015, 10, 30, 4, 35), **TILED)
    heights = zoom(4000 + 2000 * rng.random((60, 72), np.float32), 50, order=1)
    where = {"crs": "EPSG:4326", "transform": Affine(1 / 3600, 0, 86.7, 0, -1 / 3600, 28.1)}
    save(folder / "dem.tif", heights.astype("int16"), **where, **TILED)


def seconds(scene):
    """The time to compute every chunk on two threads, keeping none."""
    scene.data.blocks[0, 0, 0].compute()
    start = time.perf_counter()
    dask.compute(*(dask.delayed(len)(b) for b in scene.data.to_delayed().flat), num_workers=2)
    return time.perf_counter() - start


def main(folder, chunk=None):
    if not (folder / "dem.tif").exists():
        build(folder)
        return print("Built the scene; run again to time it.")
    with dask.config.set({"rasterseg.chunk": chunk}):
        start = time.perf_counter()
        scene = open_scene(folder, dem=folder / "dem.tif")
        print(f"open: {time.perf_counter() - start:.2f} s")
        for array in (scene, add_features(scene, features=Features(groups=GROUPS))):
            print(
                f"{len(array)} bands, chunks of {array.data.chunksize[1]}: {seconds(array):.2f} s"
            )
    print(f"peak: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024:.0f} MB")


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]) if len(sys.argv) > 2 else None)
