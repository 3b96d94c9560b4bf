"""Small rasters for the tests of the writer and of evaluation."""

import numpy as np
from affine import Affine
from rasterio.crs import CRS

from rasterseg.raster.grid import Grid
from rasterseg.raster.legend import MapClass
from rasterseg.scenes.arrays import legend_attributes, on_grid

UTM = (Affine(30, 0, 500_000, 0, -30, 3_100_000), CRS.from_epsg(32645))
LEGEND = (MapClass(0, "other"), MapClass(4, 'névé & <"ice">', "#123456"), MapClass(9, "lake"))


def as_labels(values, legend=LEGEND, place=UTM):
    array = on_grid(values, Grid(values.shape, *place), nodata=np.iinfo(values.dtype).max)
    return array.assign_attrs(legend_attributes(legend)).rename("labels")


def as_probabilities(values, legend=LEGEND):
    names = {"class": [entry.name for entry in legend]}
    array = on_grid(values, Grid(values.shape[1:], *UTM), nodata=np.nan, **names)
    return array.assign_attrs(legend_attributes(legend)).rename("probabilities")


def random_labels(shape, seed=0):
    return as_labels(np.random.default_rng(seed).choice(np.uint8([0, 4, 9, 255]), shape))


def random_probabilities(shape, seed=0):
    rng = np.random.default_rng(seed)
    values = rng.random((len(LEGEND), *shape), np.float32)
    values[:, rng.random(shape) < 0.3] = np.nan
    return as_probabilities(values / values.sum(axis=0))
