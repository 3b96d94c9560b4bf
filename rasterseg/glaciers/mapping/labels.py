"""Training labels from old outlines, kept only where today's image confirms them."""

import logging
from enum import IntEnum
from functools import partial
from pathlib import Path
from typing import Any

import dask.array as da
import numpy as np
import shapely
import xarray as xr

from rasterseg.api.fit import fit
from rasterseg.api.segment import segment
from rasterseg.api.write import write
from rasterseg.chunked.halo import Tiled, map_tiles
from rasterseg.chunked.plan import PlannedPass
from rasterseg.chunked.windows import map_pixels, select_bands
from rasterseg.errors import InputError
from rasterseg.glaciers.features import available_features
from rasterseg.glaciers.mapping.spectral_rules import SpectralRules
from rasterseg.glaciers.outlines import rasterized
from rasterseg.io.xarrays import grid_of
from rasterseg.labels.codes import count_values
from rasterseg.labels.maps import open_map
from rasterseg.raster.grid import Grid, sample_windows
from rasterseg.raster.legend import MapClass
from rasterseg.raster.morphology import dilated
from rasterseg.raster.nodata import as_floats
from rasterseg.raster.window import Window
from rasterseg.scenes.arrays import legend_attributes, on_grid
from rasterseg.zonal.polygons import transformed

log = logging.getLogger(__name__)


class Code(IntEnum):
    """What the rules make of a pixel. OTHER to LAKE are also the values of the classes.

    BESIDE is bare, gentle land near the outlines, like what a glacier leaves behind. FRINGE is a
    dark pixel at the edge of clean ice, which is debris only where debris adjoins it.
    """

    NONE = 0
    OTHER = 1
    ICE = 2
    DEBRIS = 3
    LAKE = 4
    BESIDE = 5
    FRINGE = 6


_NAMES = {Code.OTHER: "other", Code.ICE: "clean ice", Code.DEBRIS: "debris", Code.LAKE: "lake"}
_MARGIN_METRES = 60
_BESIDE_METRES = 500
_MOST_MARGIN_PIXELS = 32
_MOST_BESIDE_PIXELS = 256
_LEAST_PIXELS = 50
# Probabilities of debris, against the land beside the glaciers at even odds. A deserted bed lies
# near or below one half, whatever its share of the dark pixels.
_LIKE_DEBRIS = 0.8
_LIKE_LAND = 0.45
# If a smaller share of the dark pixels looks like debris, that is taken for chance.
_LEAST_DEBRIS = 0.1
_SAMPLED_OUTLINES = 32
_SAMPLE_SIDE = 128
_SPECTRAL_FIT: dict[str, Any] = {
    "distribution": "student",
    "components": 4,
    "prior_weight": 0.0,
    "unlabelled_weight": 0.0,
    "shading": "none",
    "method": "diffusion",
    "flow": "isotropic",
    "iterations": 8,
    "power": 1.0,
    "sharpness": 1.0,
}
# Those of `labels_from_outlines`. Checking the debris, if any, makes all but the first two.
OUTLINE_LABEL_PASSES = (PlannedPass("Writing", 1, 2), PlannedPass("Labels", 1, 3))


def labels_from_outlines(
    scene: xr.DataArray, shapes: np.ndarray, source: str, scratch: Path
) -> xr.DataArray:
    """Other land, clean ice, debris and lakes, with 0 wherever the outlines may be out of date.

    `scene` has a DEM, and `shapes` are in its CRS. The result is read from files in `scratch`.
    """
    grid = grid_of(scene)
    margin = int(np.clip(round(_MARGIN_METRES / grid.pixel_metres), 1, _MOST_MARGIN_PIXELS))
    reach = int(np.clip(_BESIDE_METRES / grid.pixel_metres, 4 * margin, _MOST_BESIDE_PIXELS))
    coder = partial(_codes, SpectralRules(scene, _around(shapes, grid)), margin, reach)
    owners = rasterized(shapes, grid, scene.data.chunks[1:])
    tiles = map_tiles(coder, [scene.data, owners], reach, name="codes")
    codes, counts = _stored(tiles, grid, scratch / "codes.tif")
    kept = {code: code for code in (Code.OTHER, Code.ICE, Code.LAKE)} | {Code.BESIDE: Code.OTHER}
    if (doubted := counts[Code.DEBRIS]) >= _LEAST_PIXELS:
        if counts[Code.BESIDE] >= _LEAST_PIXELS:
            tiles = _without_bare_land(codes, scene, margin)
            codes, counts = _stored(tiles, grid, scratch / "checked.tif")
        if counts[Code.DEBRIS] >= _LEAST_DEBRIS * doubted:
            kept[Code.DEBRIS] = Code.DEBRIS
        else:
            log.info("Dark areas within the outlines look like the land beside them: no debris")
    kept = {code: value for code, value in kept.items() if counts[code] >= _LEAST_PIXELS}
    if not kept.keys() & {Code.ICE, Code.DEBRIS}:
        remedy = "check for cloud, or give `labels` or `model`"
        raise InputError(source, "the image shows no ice well within these outlines", remedy)
    if Code.OTHER not in kept.values():
        raise InputError(source, "the image shows nothing outside these outlines", "widen `bounds`")
    return _as_labels(codes, kept, grid)


def _codes(
    rules: SpectralRules,
    margin: int,
    reach: int,
    core: Window,
    tile: Window,
    block: np.ndarray,
    owners: np.ndarray,
) -> dict[str, np.ndarray]:
    bands = as_floats(block, rules.nodata)
    inside = owners > 0
    icy = rules.icy(bands)
    water = rules.water(bands)
    within = ~dilated(~inside, margin)
    outside = ~dilated(inside, margin)
    # Beside ice and water, mixed pixels would pass for a material of their own.
    shore = dilated(icy | water, margin)
    bare = ~shore & ~rules.steep(bands)
    choices = {
        Code.NONE: np.isnan(bands[rules.visible]),
        Code.LAKE: ~dilated(~water, 1),
        Code.ICE: inside & icy & ~water,
        Code.DEBRIS: within & bare,
        Code.FRINGE: within & shore & ~water & ~rules.steep(bands),
        Code.BESIDE: outside & bare & dilated(inside, reach),
        # Clean ice shows its own edge, so there the margin is not in doubt.
        Code.OTHER: (outside | shore & ~inside & ~icy) & ~water,
    }
    codes = np.select(list(choices.values()), list(map(np.uint8, choices)), np.uint8(0))
    return {"codes": codes[core.within(tile)]}


def _without_bare_land(codes: da.Array, scene: xr.DataArray, margin: int) -> Tiled:
    """Relabel the debris that looks like the land beside the glaciers: the ice has left it.

    Terrain is not used, because a deserted bed is as gentle as the tongue that lay on it.
    """
    # The main bands only: with more, small patches would be told apart by their noise.
    names = available_features(scene).texture_bands
    images = np.flatnonzero(np.isin(scene.band.values, names or ())).tolist()
    spectra = scene.isel(band=images).copy(data=select_bands(scene.data, images))
    labels = _as_labels(codes, {Code.BESIDE: Code.OTHER, Code.DEBRIS: Code.DEBRIS}, grid_of(scene))
    result = segment(spectra, fit(spectra, labels, **_SPECTRAL_FIT), outputs=["probabilities"])
    arrays = [result.probabilities.data, codes]
    return map_tiles(partial(_checked_debris, margin), arrays, margin, name="debris")


def _checked_debris(
    margin: int, core: Window, tile: Window, p: np.ndarray, codes: np.ndarray
) -> dict[str, np.ndarray]:
    choices = np.array([Code.OTHER, Code.NONE, Code.DEBRIS], np.uint8)
    checked = choices[np.digitize(p[1], [_LIKE_LAND, _LIKE_DEBRIS])]
    codes = np.where(codes == Code.DEBRIS, checked, codes)
    codes[(codes == Code.FRINGE) & dilated(codes == Code.DEBRIS, margin)] = Code.DEBRIS
    return {"codes": codes[core.within(tile)]}


def _around(shapes: np.ndarray, grid: Grid) -> list[Window]:
    """Windows across the scene, and on glaciers however few they are."""
    some = shapely.point_on_surface(shapes[:: 1 + len(shapes) // _SAMPLED_OUTLINES])
    places = shapely.get_coordinates(transformed(some, ~grid.transform))[:, ::-1]
    rows, columns = places.astype(int).clip(0, np.array(grid.shape) - 1).T.tolist()
    on_ice = [Window(row, row, at, at) for row, at in zip(rows, columns, strict=True)]
    grown = [window.grown(_SAMPLE_SIDE // 2) & Window.of(grid.shape) for window in on_ice]
    return [*grown, *sample_windows(grid.shape, _SAMPLE_SIDE, 3)]


def _stored(tiles: Tiled, grid: Grid, path: Path) -> tuple[da.Array, list[int]]:
    """The codes as a file holds them, and the pixels of each."""
    write(on_grid(tiles.raster("codes", np.uint8), grid, nodata=0), path)
    codes = open_map(path).data
    found = count_values(codes, "the outlines")
    return codes, [int(np.sum(found.get(code, 0))) for code in Code]


def _as_labels(codes: da.Array, values: dict[Code, Code], grid: Grid) -> xr.DataArray:
    table = np.array([values.get(code, 0) for code in Code], np.uint8)
    legend = tuple(MapClass(int(value), _NAMES[value]) for value in sorted(set(values.values())))
    data = map_pixels(partial(np.take, table), codes, np.uint8)
    return on_grid(data, grid, nodata=0).assign_attrs(legend_attributes(legend))
