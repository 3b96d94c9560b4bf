"""A synthetic mountain front with valley glaciers, as ASTER would see it. Each may retreat."""

from datetime import datetime

import numpy as np
import shapely
from rasterio.features import shapes
from scipy.ndimage import gaussian_filter
from support.input_files import save, save_features
from support.sensor_products import CRS, aster_counts, aster_transform, save_aster

ROCK, ICE, DEBRIS, LAKE = range(1, 5)
VALLEY = (240, 80)  # rows and columns of 15 m
# By ASTER's band: rock, ice, debris and lake, then the share of the light that reaches a shadow.
LOOKS = {
    "1": (0.16, 0.62, 0.15, 0.14, 0.35),
    "2": (0.19, 0.58, 0.15, 0.08, 0.2),
    "3N": (0.25, 0.48, 0.16, 0.03, 0.14),
    "4": (0.28, 0.05, 0.20, 0.01, 0.1),
}
KELVIN = (288, 269, 281, 277)


def cover(shape, retreat=0, debris=True):
    """The classes. Every other glacier has a tongue of debris, and each valley a lake."""
    rows, columns = np.ogrid[: shape[0], : shape[1]]
    down, across = rows % VALLEY[0], abs(columns % VALLEY[1] - VALLEY[1] / 2)
    glacier = (across < 20) & (down > 12) & (down < 170 - retreat - across**2 / 30)
    covered = glacier & (down > 90) & (columns // VALLEY[1] % 2 == 0) & debris
    lake = np.hypot(down - 205, across) < 10
    return np.select([covered, glacier, lake], np.uint8([DEBRIS, ICE, LAKE]), np.uint8(ROCK))


def shadow(shape):
    """Down the eastern wall of each valley, and across the level floor at its mouth."""
    rows, columns = np.ogrid[: shape[0], : shape[1]]
    return (columns % VALLEY[1] > 66) | ((rows % VALLEY[0] > 222) & (columns % VALLEY[1] > 30))


def save_ground(folder, shape, debris=True, **profile):
    """The DEM, and outlines from before any retreat."""
    rows, columns = np.ogrid[: shape[0], : shape[1]]
    walls = np.maximum(abs(columns % VALLEY[1] - VALLEY[1] / 2) - 22, 0)
    down = rows % VALLEY[0]
    heights = 5000 - 2.5 * np.minimum(down, 185) + 12 * walls
    where = {"crs": CRS, "transform": aster_transform(15)}
    save(folder / "dem.tif", heights.astype("float32"), **where, **profile)
    ice = np.isin(cover(shape, 0, debris), (ICE, DEBRIS))
    found = shapes(ice.astype("uint8"), ice, transform=where["transform"])
    polygons = [shapely.geometry.shape(geometry) for geometry, _ in found]
    ids = [f"G{number:04}" for number in range(len(polygons))]
    dates = ["1990-09-01"] * len(ids)
    save_features(folder / "outlines.gpkg", polygons, crs=CRS, rgi_id=ids, src_date=dates)


def save_scene(folder, classes, year, **profile):
    """VNIR and TIR, and before 2008 one band of SWIR."""
    rng, index, shaded = np.random.default_rng(year), classes - 1, shadow(classes.shape)
    grain = 1 + 0.3 * gaussian_filter(rng.standard_normal(classes.shape, np.float32), 1.5)
    values = {}
    for code, (*looks, light) in LOOKS.items():
        lit = np.float32(looks)[index] * grain * np.where(shaded, *np.float32([light, 1]))
        values[code] = lit + 0.004 * rng.standard_normal(classes.shape, np.float32)
    if year >= 2008:
        del values["4"]
    warmth = gaussian_filter(np.float32(KELVIN)[index] - np.float32(10) * shaded, 2)
    for code in ("10", "11", "12", "13", "14"):
        values[code] = warmth + rng.standard_normal(classes.shape, np.float32)
    moment = datetime(year, 10, 30, 4, 35)
    return save_aster(folder, aster_counts(values, moment), moment=moment, **profile)
