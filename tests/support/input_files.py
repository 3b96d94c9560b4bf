"""Small input files, saved as a test asks."""

import json

import numpy as np
import pyogrio
import rasterio
import shapely
from affine import Affine

from rasterseg.io.sources import without_grid_warnings

UTM = "EPSG:32633"
WEST, NORTH = 400_000, 5_200_000
TRANSFORM = Affine(10, 0, WEST, 0, -10, NORTH)


def noise(shape, dtype="uint16", seed=0):
    return np.random.default_rng(seed).integers(1, 250, shape).astype(dtype)


def save(path, data, *, tags=None, mask=None, palette=None, properties=None, **profile):
    """Write a raster. `properties` are set on the dataset, such as its scales."""
    data = data.reshape(-1, *data.shape[-2:])
    count, height, width = data.shape
    profile = {"driver": "GTiff", "crs": UTM, "transform": TRANSFORM} | profile
    size = {"count": count, "height": height, "width": width, "dtype": data.dtype}
    with without_grid_warnings(), rasterio.open(path, "w", **size, **profile) as dataset:
        dataset.write(data)
        dataset.update_tags(**tags or {})
        if mask is not None:
            dataset.write_mask(mask)
        if palette is not None:
            dataset.write_colormap(1, palette)
        for key, value in (properties or {}).items():
            setattr(dataset, key, value)
    return path


def legend_tag(*classes):
    keys = ("value", "name", "color")
    return {"RASTERSEG_CLASSES": json.dumps([dict(zip(keys, c, strict=True)) for c in classes])}


def box(top, bottom, left, right):
    """The polygon round those rows and columns of the usual grid."""
    return shapely.box(WEST + 10 * left, NORTH - 10 * bottom, WEST + 10 * right, NORTH - 10 * top)


def save_features(path, geometries, *, crs=UTM, layer=None, kind="Unknown", **fields):
    columns = [np.array(v, object if isinstance(v[0], str) else None) for v in fields.values()]
    shapes = shapely.to_wkb(np.array(geometries, object))
    driver = "KML" if path.suffix == ".kml" else None
    pyogrio.raw.write(
        path, shapes, columns, list(fields), driver=driver, crs=crs, layer=layer, geometry_type=kind
    )
    return path


def floats(scene):
    """A scene's values, with NaN where they are missing."""
    values = scene.values.astype(np.float32)
    values[scene.values == scene.rio.nodata] = np.nan
    return values
