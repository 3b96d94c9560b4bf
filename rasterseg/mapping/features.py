"""Which features a scene can give, and the scene with them as further bands."""

from collections.abc import Sequence
from functools import partial

import dask.array as da
import msgspec
import numpy as np
import xarray as xr
from dask.base import tokenize
from rasterio.crs import CRS

from rasterseg.chunked.halo import map_tiles
from rasterseg.chunked.plan import plan_chunks
from rasterseg.chunked.windows import Reader, from_reader, map_pixels, reader_source, rechunked
from rasterseg.errors import InputError, option
from rasterseg.features.neighbourhood import Scale
from rasterseg.features.table import TABLE, FeatureMaker, Features
from rasterseg.features.terrain import SunVector
from rasterseg.io.band import check_size
from rasterseg.io.xarrays import grid_of
from rasterseg.model.model import ModelBand
from rasterseg.raster.bands import COMMON_NAMES
from rasterseg.raster.nodata import as_floats
from rasterseg.raster.sun import centre_degrees
from rasterseg.raster.window import Window
from rasterseg.scenes.arrays import as_scene, name_of, nodata_of, scene_array

# Heights are smoothed against noise, and against the pattern of an upsampled DEM. Weights of this
# radius in the DEM's own pixels cancel a pattern that repeats with them.
_SMOOTHING_METRES, _SMOOTHING_PIXELS = 60, 1.5
_FROM_HEIGHTS = {feature.group for feature in TABLE if "elevation" in feature.needs}


def available_features(scene: xr.DataArray, features: Features | None = None) -> Features:
    """`features` without what the scene cannot give: the record to store with a model."""
    if not isinstance(features, Features | None):
        raise InputError(option("features", features), "", "give a Features, as in Features()")
    features, scene = features or Features(), as_scene(scene)
    names = scene.band.values.tolist()
    if features.texture_bands is None:
        images = [name for name, flag in zip(names, scene.derived.values, strict=True) if not flag]
        common = [name for name in images if name in COMMON_NAMES]
        textured = common if len(common) >= 3 else images
        features = msgspec.structs.replace(features, texture_bands=tuple(textured))
    return features.given({*names, SunVector} if _sun_vector(scene) else set(names))


def add_features(scene: xr.DataArray, *, features: Features | None = None) -> xr.DataArray:
    """A lazy float32 scene with the features as further bands, all derived.

    Parameters
    ----------
    scene
        (band, y, x). Terrain needs the band "elevation", in metres, and illumination also the
        attributes `sun_azimuth` and `sun_elevation`. The indices need "green" with "swir1" or
        "nir". Features whose inputs are absent are left out.
    features
        The groups and scales.

    Returns
    -------
    xarray.DataArray
        With bands such as "slope_300m" and "nir_mean_60m", and their scales in the coordinate
        `radius`. A feature is NaN where the band that it comes from is. The values do not depend
        on the chunks.

    Examples
    --------
    >>> add_features(scene, features=Features(groups=("slope",))).band.values[-3:].tolist()
    ['slope_100m', 'slope_300m', 'slope_600m']
    """
    scene = as_scene(scene)
    names, features = scene.band.values.tolist(), available_features(scene, features)
    floats = scene.data
    if floats.dtype != np.float32:
        decode = partial(as_floats, nodata=nodata_of(scene))
        floats = map_pixels(decode, floats, np.float32, len(names))
    data = _lazily(feature_maker(features, scene, names), floats)
    bands = bands_of_scene(scene, features)
    named, derived = [band.named for band in bands], [band.derived for band in bands]
    result = scene_array(data, grid_of(scene), None, [b.name for b in bands], named, derived)
    result.attrs.update({key: value for key, value in scene.attrs.items() if key != "_FillValue"})
    return result.assign_coords(radius=("band", [band.radius for band in bands]))


def bands_of_scene(scene: xr.DataArray, features: Features | None = None) -> tuple[ModelBand, ...]:
    """The scene's bands, and then those that the features add."""
    columns = (scene[name].values.tolist() for name in ("band", "derived", "named"))
    radii = np.broadcast_to(scene.coords.get("radius", 0), len(scene)).tolist()
    rows = list(zip(*columns, radii, strict=True))
    if features is not None:
        rows += [(band.name, True, True, round(band.radius)) for band in features.bands]
    return tuple(ModelBand(name, derived=d, named=n, radius=r) for name, d, n, r in rows)


def feature_maker(features: Features, scene: xr.DataArray, names: Sequence[str]) -> FeatureMaker:
    """What makes the features from those bands. A scene that cannot give them is refused."""
    possible = available_features(scene, features)
    lacking = [band for band in features.texture_bands or () if band not in scene.band]
    lacking += [group for group in features.groups if group not in possible.groups]
    if lacking:
        remedy = "give the same bands, named by `band_names` if need be"
        if "elevation" not in scene.band and lacking[0] in _FROM_HEIGHTS:
            remedy = "add `dem`"
        elif lacking == ["illumination"]:
            remedy = "give the time of day, as in `date='2000-10-30T04:32'`"
        raise InputError(name_of(scene), f"lacks {lacking[0]}, which the model needs", remedy)
    grid, bands = grid_of(scene), features.bands
    if taken := {band.name for band in bands} & set(names):
        raise InputError(None, f"the scene already has the band {min(taken)}", "rename it")
    check_size("the scene with its features", len(names) + len(bands), grid.shape)
    scales = {band.radius: Scale.of(band.radius, grid) for band in bands if band.radius}
    smoothing = None
    if any(band.feature.group in _FROM_HEIGHTS for band in bands):
        metres = max(_SMOOTHING_METRES, _SMOOTHING_PIXELS * scene.attrs.get("dem_metres", 0))
        smoothing = Scale.of(metres, grid)
    return FeatureMaker(features, tuple(names), grid, scales, smoothing, _sun_vector(scene))


def _sun_vector(scene: xr.DataArray) -> SunVector | None:
    angles = [scene.attrs.get(name) for name in ("sun_azimuth", "sun_elevation")]
    if None in angles:
        return None
    grid, (azimuth, elevation) = grid_of(scene), np.radians(np.array(angles, float))
    if (place := centre_degrees(grid)) and grid.crs is not None and grid.crs.is_projected:
        # The y axis of a projection need not point north.
        latitudes = np.clip(place[1] + np.array([-0.01, 0.01]), -90, 90)
        x, y = grid.project(np.full(2, place[0]), latitudes, CRS.from_epsg(4326))
        azimuth += np.arctan2(x[1] - x[0], y[1] - y[0])
    level = np.cos(elevation)
    return SunVector(
        *map(float, (level * np.sin(azimuth), level * np.cos(azimuth), np.sin(elevation)))
    )


def _lazily(maker: FeatureMaker, data: da.Array) -> da.Array:
    if source := reader_source(data):  # Then a sample of the result can read small windows.
        # No chunk waits for its neighbours, which saves about three quarters of the memory.
        chunks = ((maker.count,), *plan_chunks(data.shape[1:], maker.count))
        reader = partial(_read, maker, source.reader)
        return from_reader(reader, chunks, np.float32, token=tokenize(source.token, maker))
    data = rechunked(data, plan_chunks(data.shape[1:], 4 * maker.count))
    tiles = map_tiles(maker, [data], maker.reach, name="features")
    return tiles.raster(..., np.float32, maker.count)  # Each result is the block itself.


def _read(maker: FeatureMaker, reader: Reader, window: Window) -> np.ndarray:
    tile = window.grown(maker.reach) & Window.of(maker.grid.shape)
    return maker(window, tile, reader(tile))
