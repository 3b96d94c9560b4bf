"""Training labels from old outlines, kept only where today's image bears them out."""

import logging
from dataclasses import dataclass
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
from rasterseg.chunked.halo import map_tiles
from rasterseg.chunked.plan import PlannedPass
from rasterseg.chunked.windows import map_pixels, select_bands
from rasterseg.errors import InputError
from rasterseg.glaciers.features import available_features
from rasterseg.glaciers.mapping.spectral_rules import SpectralRules, rules_for
from rasterseg.glaciers.outlines import burned
from rasterseg.io.xarrays import grid_of
from rasterseg.labels.counts import count_values
from rasterseg.labels.maps import open_map
from rasterseg.raster.geodesy import transformed
from rasterseg.raster.grid import Grid, sample_windows
from rasterseg.raster.legend import MapClass
from rasterseg.raster.nodata import as_floats
from rasterseg.raster.window import Window
from rasterseg.scenes.arrays import legend_attributes, on_grid

log = logging.getLogger(__name__)

# BESIDE is bare, gentle ground near the outlines: what a glacier leaves behind would look like it.
# FRINGE is dark ground at the edge of clean ice. It is debris only where debris adjoins it.
OTHER, ICE, DEBRIS, LAKE, BESIDE, FRINGE = range(1, 7)
_NAMES = {OTHER: "other", ICE: "clean ice", DEBRIS: "debris", LAKE: "lake"}
_MARGIN_METRES, _BESIDE_METRES = 60, 500
_MOST_MARGIN_PIXELS, _MOST_BESIDE_PIXELS = 32, 256
_LEAST_PIXELS = 50
# Probabilities of debris, against the ground beside the glaciers at even odds. A deserted bed lies
# near or below one half, whatever its share of the dark ground.
_LIKE_DEBRIS, _LIKE_GROUND = 0.8, 0.45
# If less than this share of it does, that is the tail of chance.
_LEAST_DEBRIS = 0.1
_SAMPLED_OUTLINES, _SAMPLE_SIDE = 32, 128
_BY_LOOK: dict[str, Any] = {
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
# Those of `labels_from_outlines`, but for its fit. A second round checks the debris, if any.
OUTLINE_LABEL_PASSES = (PlannedPass("Writing", 1, 2), PlannedPass("Labels", 1, 2))


def labels_from_outlines(
    scene: xr.DataArray, shapes: np.ndarray, source: str, scratch: Path
) -> xr.DataArray:
    """Other ground, clean ice, debris and lakes, with 0 wherever the outlines may be out of date.

    `scene` has a DEM, and `shapes` are in its CRS. The result is read from files in `scratch`.
    """
    grid = grid_of(scene)
    margin = int(np.clip(round(_MARGIN_METRES / grid.pixel_metres), 1, _MOST_MARGIN_PIXELS))
    reach = int(np.clip(_BESIDE_METRES / grid.pixel_metres, 4 * margin, _MOST_BESIDE_PIXELS))
    sort = _Sort(rules_for(scene, _around(shapes, grid)), margin, reach)
    owners = burned(shapes, grid, scene.data.chunks[1:])
    tiles = map_tiles(sort, [scene.data, owners], reach, name="sort")
    codes = _stored(tiles.raster("codes", np.uint8), grid, scratch / "sorted.tif")
    counts, kept = _counts(codes), {OTHER: OTHER, BESIDE: OTHER, ICE: ICE, LAKE: LAKE}
    if (doubted := counts[DEBRIS]) >= _LEAST_PIXELS:
        if counts[BESIDE] >= _LEAST_PIXELS:
            codes = _stored(
                _without_bare_ground(codes, scene, margin), grid, scratch / "checked.tif"
            )
            counts = _counts(codes)
        kept |= {DEBRIS: DEBRIS} if counts[DEBRIS] >= _LEAST_DEBRIS * doubted else {}
        if DEBRIS not in kept:
            log.info("The dark ground within the outlines looks like that beside them: no debris")
    kept = {code: value for code, value in kept.items() if counts[code] >= _LEAST_PIXELS}
    if not kept.keys() & {ICE, DEBRIS}:
        raise InputError(
            source,
            "the image shows no ice well within these outlines",
            "check for cloud, or give `labels` or `model`",
        )
    if OTHER not in kept.values():
        raise InputError(source, "the image shows nothing outside these outlines", "widen `bounds`")
    return _as_labels(codes, kept, grid)


@dataclass(frozen=True)
class _Sort:
    surfaces: SpectralRules
    margin: int  # in pixels, as is the reach
    reach: int

    def __call__(
        self, core: Window, tile: Window, block: np.ndarray, owners: np.ndarray
    ) -> dict[str, np.ndarray]:
        rules, inside = self.surfaces, owners > 0
        bands = as_floats(block, rules.nodata)
        icy, water = rules.icy(bands), rules.water(bands)
        within, outside = ~_grown(~inside, self.margin), ~_grown(inside, self.margin)
        # Beside ice and water, mixed pixels would pass for a material of their own.
        shore = _grown(icy | water, self.margin)
        bare = ~shore & ~rules.steep(bands)
        choices = {
            0: np.isnan(bands[rules.visible]),
            LAKE: ~_grown(~water, 1),
            ICE: inside & icy & ~water,
            DEBRIS: within & bare,
            FRINGE: within & shore & ~water & ~rules.steep(bands),
            BESIDE: outside & bare & _grown(inside, self.reach),
            # Clean ice shows its own edge, so there the margin is not in doubt.
            OTHER: (outside | shore & ~inside & ~icy) & ~water,
        }
        codes = np.select(list(choices.values()), list(map(np.uint8, choices)), np.uint8(0))
        return {"codes": codes[core.within(tile)]}


def _grown(mask: np.ndarray, pixels: int) -> np.ndarray:
    """Dilation by a square, in doubling steps: ten times as fast as SciPy's filter."""
    mask = mask.copy()
    for view in (mask, mask.T):
        done = 0
        while step := min(done + 1, pixels - done):
            view[step:] |= view[:-step]
            view[:-step] |= view[step:]
            done += step
    return mask


def _without_bare_ground(codes: da.Array, scene: xr.DataArray, margin: int) -> da.Array:
    """Relabel the debris that looks like the ground beside the glaciers: the ice has left it.

    Terrain has no say, because a deserted bed is as gentle as the tongue that lay on it.
    """
    # The main bands only: with more, small patches would be told apart by their noise.
    names = available_features(scene).texture_bands
    images = np.flatnonzero(np.isin(scene.band.values, names or ())).tolist()
    look = scene.isel(band=images).copy(data=select_bands(scene.data, images))
    labels = _as_labels(codes, {BESIDE: OTHER, DEBRIS: DEBRIS}, grid_of(scene))
    result = segment(look, fit(look, labels, **_BY_LOOK), outputs=["probabilities"])
    tiles = map_tiles(
        partial(_judged, margin), [result.probabilities.data, codes], margin, name="judge"
    )
    return tiles.raster("codes", np.uint8)


def _judged(
    margin: int, core: Window, tile: Window, p: np.ndarray, codes: np.ndarray
) -> dict[str, np.ndarray]:
    verdicts = np.array([OTHER, 0, DEBRIS], "u1").take(
        np.digitize(p[1], [_LIKE_GROUND, _LIKE_DEBRIS])
    )
    codes = np.where(codes == DEBRIS, verdicts, codes)
    codes[(codes == FRINGE) & _grown(codes == DEBRIS, margin)] = DEBRIS
    return {"codes": codes[core.within(tile)]}


def _around(shapes: np.ndarray, grid: Grid) -> list[Window]:
    """Windows across the scene, and on glaciers however few they are."""
    some = shapely.point_on_surface(shapes[:: 1 + len(shapes) // _SAMPLED_OUTLINES])
    places = shapely.get_coordinates(transformed(some, ~grid.transform))[:, ::-1]
    rows, columns = places.astype(int).clip(0, np.array(grid.shape) - 1).T.tolist()
    on_ice = [Window(row, row, at, at) for row, at in zip(rows, columns, strict=True)]
    grown = [window.grown(_SAMPLE_SIDE // 2) & Window.of(grid.shape) for window in on_ice]
    return [*grown, *sample_windows(grid.shape, _SAMPLE_SIDE, 3)]


def _stored(codes: da.Array, grid: Grid, path: Path) -> da.Array:
    write(on_grid(codes, grid, nodata=0), path)
    return open_map(path).data


def _counts(codes: da.Array) -> list[int]:
    found = count_values(codes, "the outlines")
    return [int(np.sum(found.get(code, 0))) for code in range(FRINGE + 1)]


def _as_labels(codes: da.Array, values: dict[int, int], grid: Grid) -> xr.DataArray:
    table = np.array([values.get(code, 0) for code in range(FRINGE + 1)], np.uint8)
    legend = tuple(MapClass(value, _NAMES[value]) for value in sorted(set(values.values())))
    data = map_pixels(partial(np.take, table), codes, np.uint8)
    return on_grid(data, grid, nodata=0).assign_attrs(legend_attributes(legend))
