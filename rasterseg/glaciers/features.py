"""Bands that tell a pixel's context: terrain, illumination, spectral indices and texture."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal, get_args

import dask.array as da
import msgspec
import numpy as np
import xarray as xr
from dask.base import tokenize

from rasterseg.chunked.halo import map_tiles
from rasterseg.chunked.plan import plan_chunks
from rasterseg.chunked.windows import Reader, from_reader, narrowed, reader_layer, rechunked
from rasterseg.errors import InputError
from rasterseg.features.neighbourhood import Plane, Scale
from rasterseg.features.terrain import MEASURES, Terrain, towards_sun
from rasterseg.io.band import check_size
from rasterseg.io.xarrays import grid_of
from rasterseg.raster.band_names import COMMON_NAMES
from rasterseg.raster.grid import Grid
from rasterseg.raster.nodata import decode
from rasterseg.raster.sun import Sun
from rasterseg.raster.window import Window
from rasterseg.scenes.adapt import as_scene, scene_array

__all__ = ["Features", "add_features", "available_features"]

Group = Literal[
    "slope",
    "aspect",
    "ruggedness",
    "curvature",
    "relief",
    "illumination",
    "ndsi",
    "ndwi",
    "texture",
]
MAX_RADIUS_PIXELS = 1024
_INDICES = {"ndsi": ("green", "swir1"), "ndwi": ("green", "nir")}
_SMOOTHING_METRES = 60
# Weights of this radius, in a DEM's own pixels, cancel a pattern that repeats with them.
_SMOOTHING_PIXELS = 1.5


class Features(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """Which features to add. Scales are the radii of neighbourhoods, in metres."""

    groups: tuple[Group, ...] = get_args(Group)
    terrain_scales: tuple[int, ...] = (100, 300, 600)
    texture_scales: tuple[int, ...] = (60, 300)
    # By default the bands that have common names, such as green, or else all image bands.
    texture_bands: tuple[str, ...] | None = None

    def __post_init__(self) -> None:
        if unknown := [group for group in self.groups if group not in get_args(Group)]:
            known = ", ".join(get_args(Group))
            raise InputError(
                None, f"there is no group of features {unknown[0]!r}", f"choose from {known}"
            )
        for scales in (self.terrain_scales, self.texture_scales):
            if len(set(scales)) < len(scales) or not all(scale > 0 for scale in scales):
                raise InputError(f"scales {list(scales)}", "", "give distinct radii above 0 metres")


def available_features(scene: xr.DataArray, features: Features | None = None) -> Features:
    """`features` without what the scene cannot give: the record to store with a model."""
    features, sun, scene = features or Features(), _sun(scene), as_scene(scene)
    names = scene.band.values.tolist()
    needs = dict.fromkeys((*MEASURES, "illumination"), ("elevation",)) | _INDICES
    groups = tuple(
        group
        for group in features.groups
        if set(needs.get(group, ())) <= set(names) and (sun or group != "illumination")
    )
    textured = features.texture_bands
    if textured is None:
        images = [name for name, flag in zip(names, scene.derived.values, strict=True) if not flag]
        common = [name for name in images if name in COMMON_NAMES]
        textured = tuple(common if len(common) >= 3 else images)
    textured = tuple(name for name in dict.fromkeys(textured) if name in names)
    return msgspec.structs.replace(features, groups=groups, texture_bands=textured)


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
        With bands such as "slope_300m" and "nir_mean_60m". A feature is NaN where the band that
        it comes from is. The values do not depend on the chunks.

    Examples
    --------
    >>> scene = add_features(open_scene("AST_L1T_folder", dem="dem.tif"))  # doctest: +SKIP
    """
    features, sun, scene = available_features(scene, features), _sun(scene), as_scene(scene)
    grid, names = grid_of(scene), scene.band.values.tolist()
    recipe = _recipe(features, scene, sun)
    added = list(_names(features))
    if taken := set(added) & set(names):
        raise InputError(
            None, f"the scene already has the band {min(taken)}", "rename it or leave it out"
        )
    check_size("the scene with its features", len(names) + len(added), grid.shape)
    identity = (features, names, recipe.nodata, sun, scene.attrs.get("dem_metres"), grid.transform)
    data = _lazily(recipe, scene.data, tokenize(repr(identity), grid.crs and grid.crs.to_wkt()))
    named, derived = (
        scene[flag].values.tolist() + [True] * len(added) for flag in ("named", "derived")
    )
    result = scene_array(data, grid, None, names + added, named, derived)
    result.attrs.update({key: value for key, value in scene.attrs.items() if key != "_FillValue"})
    return result


@dataclass(frozen=True)
class _Recipe:
    """Turns a tile of the scene into its core with the features, in the order of `_names`."""

    count: int  # of all bands
    nodata: float | None
    terrain: tuple[int, Terrain] | None  # with the position of the heights
    indices: tuple[tuple[int, int], ...]
    textures: tuple[tuple[int, Scale], ...]

    @property
    def reach(self) -> int:
        reaches = [scale.reach() for _, scale in self.textures]
        return max([*reaches, self.terrain[1].reach if self.terrain else 0])

    def __call__(self, core: Window, tile: Window, block: np.ndarray) -> dict[str, np.ndarray]:
        if block.dtype != np.float32:
            stored, block = block, np.empty(block.shape, np.float32)
            decode(stored, block, self.nodata)
        bands = [Plane(np.ascontiguousarray(values), tile) for values in block]
        out = np.empty((self.count, *core.shape), np.float32)
        out[: len(block)] = block[core.within(tile)]
        outs = (Plane(values, core) for values in out[len(block) :])
        if self.terrain:
            self.terrain[1].fill(outs, bands[self.terrain[0]], core)
        for first, second in self.indices:
            _normalised_difference(out[first], out[second], next(outs).values)
        for band, scale in self.textures:
            for values in scale.moments(bands[band], scale.cells(core)):
                scale.fill(next(outs), values, bands[band])
        return {"features": out}


@dataclass(frozen=True)
class _FeatureReader:
    """Reads a window of the scene with its margin, so that no chunk waits for its neighbours."""

    recipe: _Recipe
    scene: Reader
    whole: Window
    reads_margins = True

    def __call__(self, window: Window) -> np.ndarray:
        tile = self._tile(window)
        return self.recipe(window, tile, self.scene(tile))["features"]

    def narrowed(self, window: Window) -> _FeatureReader:
        return replace(self, scene=narrowed(self.scene, self._tile(window)))

    def _tile(self, window: Window) -> Window:
        return window.grown(self.recipe.reach) & self.whole


def _lazily(recipe: _Recipe, data: da.Array, token: str) -> da.Array:
    layer = reader_layer(data)
    chunks = plan_chunks(data.shape[1:], 4 * recipe.count, overlapped=layer is None)
    if layer is None:
        tiles = map_tiles(recipe, [rechunked(data, chunks)], recipe.reach, name="features")
        return tiles.raster("features", np.float32, recipe.count)
    reader = _FeatureReader(recipe, layer.reader, Window.of(data.shape))
    chunks = ((recipe.count,), *chunks)
    return from_reader(reader, chunks, np.float32, token=tokenize(layer.token, token))


def _names(features: Features) -> Iterator[str]:
    measures = [name for group in MEASURES if group in features.groups for name in MEASURES[group]]
    yield from (f"{name}_{metres}m" for metres in features.terrain_scales for name in measures)
    yield from (name for name in ("illumination", *_INDICES) if name in features.groups)
    for band, metres in _textures(features):
        yield from (f"{band}_{moment}_{metres}m" for moment in ("mean", "deviation"))


def _textures(features: Features) -> list[tuple[str, int]]:
    bands = features.texture_bands if "texture" in features.groups else None
    return [(band, metres) for band in bands or () for metres in features.texture_scales]


def _recipe(features: Features, scene: xr.DataArray, sun: Sun | None) -> _Recipe:
    grid, position = grid_of(scene), scene.band.values.tolist().index
    shapes = tuple(group for group in MEASURES if group in features.groups)
    light = towards_sun(sun, grid) if sun and "illumination" in features.groups else None
    terrain = None
    if shapes or light:
        smoothing = max(_SMOOTHING_METRES, _SMOOTHING_PIXELS * scene.attrs.get("dem_metres", 0))
        scales = tuple(_scale(metres, grid) for metres in features.terrain_scales if shapes)
        terrain = (
            position("elevation"),
            Terrain(grid, _scale(smoothing, grid), scales, shapes, light),
        )
    indices = [pair for name, pair in _INDICES.items() if name in features.groups]
    return _Recipe(
        scene.sizes["band"] + len(list(_names(features))),
        None if scene.dtype.kind == "f" else scene.rio.nodata,
        terrain,
        tuple((position(first), position(second)) for first, second in indices),
        tuple((position(band), _scale(metres, grid)) for band, metres in _textures(features)),
    )


def _scale(metres: float, grid: Grid) -> Scale:
    if not grid.georeferenced:
        raise InputError(
            None, "the scene has no georeferencing, and features need metres", "give it a CRS"
        )
    if metres > MAX_RADIUS_PIXELS * grid.pixel_metres:
        raise InputError(
            None,
            f"a scale of {metres:g} m is over {MAX_RADIUS_PIXELS} of the scene's pixels of "
            f"{grid.pixel_metres:.3g} m",
            "use a coarser `grid`, or smaller scales",
        )
    return Scale.of(metres, grid)


def _sun(scene: xr.DataArray) -> Sun | None:
    angles = [scene.attrs.get(name) for name in ("sun_azimuth", "sun_elevation")]
    return None if None in angles else Sun(*map(float, angles))  # type: ignore[arg-type]


def _normalised_difference(first: np.ndarray, second: np.ndarray, out: np.ndarray) -> None:
    # Surface reflectance dips below 0 in shadow, which would throw the ratio out of [-1, 1].
    first, second = np.maximum(first, 0), np.maximum(second, 0)
    np.divide(first - second, np.maximum(first + second, 1e-20), out=out)
