"""Small glacier maps and their inventories."""

import numpy as np
from support.input_files import legend_tag, save

from rasterseg.glaciers import make_inventory

ROCK, ICE, DEBRIS, LAKE, CLOUD = range(5)
_NAMES = ("ice-free", "clean ice", "debris-covered ice", "glacial lake", "cloud")
LEGEND = legend_tag(*((value, name, None) for value, name in enumerate(_NAMES)))


def disc(shape, row, column, radius):
    rows, columns = np.indices(shape) + 0.5
    return np.hypot(rows - row, columns - column) < radius


def inventory(folder, name, classes, *, heights=None, profile=None, **options):
    """The inventory of a map. By default the ground falls southwards by 2 m a row."""
    profile = profile or {}
    if heights is None:
        heights = 4000 - 2 * np.indices(classes.shape)[0]
    labels = save(folder / f"{name}.tif", classes.astype("uint8"), tags=LEGEND, **profile)
    dem = save(folder / f"{name}-dem.tif", heights.astype("float32"), **profile)
    return make_inventory(labels, folder / name, dem=dem, **options)
