"""Time of an inventory by its number of glaciers: PYTHONPATH=tests python inventory.py DIR COUNT...

Each glacier is a disc in a square of 24 pixels, within an old outline that it has outgrown.
"""

import sys
import time
from pathlib import Path

import numpy as np
from support.glacier_maps import LEGEND, disc
from support.input_files import box, save, save_features

from rasterseg.glaciers import make_inventory

SIDE = 24


def timed(folder, count):
    across = round(count**0.5)
    ice = np.tile(disc((SIDE, SIDE), 12, 12, 9), (across, across)).astype("uint8")
    heights = np.indices(ice.shape, "float32").sum(axis=0) / 2
    corners = SIDE * np.argwhere(np.ones((across, across)))
    shapes = [box(row + 5, row + 19, column + 5, column + 19) for row, column in corners]
    ids = [f"G{number:05}" for number in range(len(shapes))]
    old = save_features(folder / f"old-{count}.gpkg", shapes, rgi_id=ids)
    labels = save(folder / "map.tif", ice, tags=LEGEND, tiled=True)
    dem = save(folder / "dem.tif", heights, tiled=True)
    start = time.perf_counter()
    options = {"dem": dem, "outlines": old, "date": "2020-09-01", "overwrite": True}
    found = len(make_inventory(labels, folder / str(count), **options).glaciers)
    return found, time.perf_counter() - start


if __name__ == "__main__":
    timed(Path(sys.argv[1]), 4)  # loads the libraries
    for count in sys.argv[2:]:
        found, seconds = timed(Path(sys.argv[1]), int(count))
        print(f"{found:6} glaciers {seconds:6.2f} s, {1e3 * seconds / found:.2f} ms each")
