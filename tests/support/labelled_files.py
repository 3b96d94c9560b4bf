"""Small labelled scenes on disk, for the tests of clusters, faults and workflows."""

import numpy as np
import rasterio
from support.input_files import save

MEANS = np.array([[900, 1500], [1200, 1100], [1500, 1600]])


def patchwork(folder, name="scene", shape=(200, 220), seed=0, **profile):
    """Write NAME.tif, of two noisy bands, and labels/NAME.tif. Returns both paths and the truth."""
    rng = np.random.default_rng(seed)
    y, x = np.indices(shape)
    truth = rng.integers(0, len(MEANS), (shape[0] // 37 + 1, shape[1] // 41 + 1))[y // 37, x // 41]
    image = np.moveaxis(MEANS[truth], -1, 0) + 0.1 * x + rng.normal(0, 150, (2, *shape))
    labels = np.where((y % 37 < 4) & (y < 200), truth + 1, 0).astype("u1")
    (folder / "labels").mkdir(parents=True, exist_ok=True)
    paths = folder / f"{name}.tif", folder / "labels" / f"{name}.tif"
    save(paths[0], image.astype("u2"), tiled=True, **profile)
    save(paths[1], labels, **profile)
    return *map(str, paths), truth + 1


def pixels(path):
    with rasterio.open(path) as raster:
        return raster.read().squeeze()
