"""Open and check what an inventory is made from, without a pass over any raster."""

import datetime
import os
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from math import prod
from pathlib import PurePosixPath
from typing import Any

import dask.array as da
import numpy as np
import xarray as xr

from rasterseg.chunked.windows import map_pixels, select_bands
from rasterseg.declarations import take
from rasterseg.errors import InputError, option, redacted
from rasterseg.glaciers.divides import MIN_AREA_KM2
from rasterseg.glaciers.outlines import read_outlines
from rasterseg.glaciers.roles import ClassRoles, class_names, roles_of_map
from rasterseg.io.sources import Source
from rasterseg.io.xarrays import grid_of
from rasterseg.jobs.job import describe, files_among
from rasterseg.labels.maps import open_map
from rasterseg.model.file import load_model
from rasterseg.model.model import Model
from rasterseg.options import RoleOptions
from rasterseg.raster.grid import Grid
from rasterseg.raster.nodata import as_floats
from rasterseg.raster.slope import on_land
from rasterseg.scenes.arrays import as_scene, nodata_of
from rasterseg.scenes.open import open_scene, read_lazily, terrain_bands

Raster = Source | xr.DataArray
# Inventories leave out far less. More that leaves no glacier was meant in another unit.
MOST_MIN_AREA_KM2 = 5


class InventoryInputs:
    """A class map, and what lies on its grid. Heights and confidence are lazy (1, y, x) floats."""

    def __init__(
        self,
        labels: Raster,
        dem: Raster | Sequence[Source],
        *,
        classes: ClassRoles | None = None,
        date: str | datetime.date | None = None,
        image: Raster | Sequence[Source] | None = None,
        confidence: Raster | None = None,
        model: Model | Source | Sequence[str] | None = None,
        held_out_accuracy: float | None = None,
        min_area: float = MIN_AREA_KM2,
        **options: Any,
    ) -> None:
        """As for `make_inventory`. `classes` stands in for its options such as `lake_class`."""
        outlines = options.get("outlines")
        self.files = files_among(labels, dem, outlines, image, confidence, model)
        self.source = next(map(redacted, files_among(labels)), "the map")
        named = {"map": self.source, "DEM": dem, "outlines": outlines}
        self.file_names = {key: _file_name(given) for key, given in named.items()}
        self.labels = _as_map(labels)
        self.min_area = min_area
        self.grid = grid = grid_of(self.labels)
        check_areas(grid, self.source, min_area)
        # Without roles or names, the map's values must first be counted.
        self.role_options = take(options, RoleOptions)
        self.old = read_outlines(grid, **options)
        self.classes = None
        if classes is not None:
            self.classes = classes.with_nodata(self.labels.rio.nodata)
        elif class_names(self.labels):
            self.classes = self.read_roles()
        self.image = None if image is None else _scene_on(grid, image, "the image")
        image_date = None if self.image is None else self.image.attrs.get("date")
        self.date = _iso_date(date or self.labels.attrs.get("date") or image_date)
        if isinstance(model, str | os.PathLike):
            model = load_model(model)
        if isinstance(model, Model):
            if held_out_accuracy is None:
                held_out_accuracy = model.report.held_out_accuracy
            model = [f"Bands: {', '.join(band.name for band in model.bands)}", *describe(model)]
        self.model = tuple(model or ())
        self.held_out_accuracy = held_out_accuracy
        self.heights = _open_heights(dem, grid)
        self.confidence = None if confidence is None else _open_confidence(confidence, grid)

    def read_roles(self) -> ClassRoles:
        outlines = self.old["geometry"].to_numpy()
        return roles_of_map(self.labels, self.source, self.role_options, outlines)


def check_areas(grid: Grid, source: str, min_area: float) -> None:
    """Refuse what keeps areas from being measured."""
    if not 0 <= min_area < np.inf:
        raise InputError(option("min_area", min_area), "", "give km², from 0")
    if not grid.on_earth:
        raise InputError(source, "has no CRS, so areas are unknown", "georeference it")
    if min_area > max(MOST_MIN_AREA_KM2, prod(grid.shape) * grid.pixel_metres**2 / 1e6):
        raise mistaken_unit(min_area, "is more than the whole map")


def mistaken_unit(min_area: float, problem: str) -> InputError:
    remedy = f"give km², where {min_area:g} m² is {min_area / 1e6:g}"
    return InputError(option("min_area", min_area), problem, remedy)


def _file_name(given: object) -> str:
    paths = [] if isinstance(given, xr.DataArray) else files_among(given)
    return ", ".join(PurePosixPath(redacted(path)).name for path in paths)


def _iso_date(given: object) -> str | None:
    try:
        return datetime.datetime.fromisoformat(str(given)).date().isoformat() if given else None
    except ValueError:
        raise InputError(option("date", given), "", "write it as YYYY-MM-DD") from None


def _as_map(labels: Raster) -> xr.DataArray:
    if not isinstance(labels, xr.DataArray):
        return open_map(labels)
    scene = as_scene(labels.astype(np.uint8) if labels.dtype == bool else labels)
    if scene.sizes["band"] != 1 or scene.dtype.kind == "f":
        raise InputError("the map", "must be one band of integers of up to 32 bits", "see open_map")
    return scene.isel(band=0, drop=True).rename("labels")


def _scene_on(grid: Grid, raster: Raster | Sequence[Source], name: str) -> xr.DataArray:
    if not isinstance(raster, xr.DataArray):
        return open_scene(raster, grid=grid)
    own = grid_of(scene := as_scene(raster))
    if own.shape != grid.shape or own.offset_in(grid) != (0, 0):
        raise InputError(name, "is not on the map's grid", "open it with open_scene(grid=labels)")
    return scene


def _open_heights(dem: Raster | Sequence[Source], grid: Grid) -> da.Array:
    if not isinstance(dem, xr.DataArray):
        # Before resampling, which would blend an undeclared 32767 into the heights around it.
        return read_lazily([replace(terrain_bands(dem, grid)[0], convert=on_land)], grid)[0]
    scene = _scene_on(grid, dem, "the DEM")
    names = scene["band"].values.tolist()
    if len(names) > 1 and "elevation" not in names:
        raise InputError("the DEM", "has several bands", "select one, or name it elevation")
    heights = float_bands(scene, [names.index("elevation") if len(names) > 1 else 0])
    return map_pixels(on_land, heights, heights.dtype, 1)


def _open_confidence(confidence: Raster, grid: Grid) -> da.Array:
    scene = _scene_on(grid, confidence, name := "the confidence")
    if scene.sizes["band"] != 1 or scene.dtype.kind != "f":
        raise InputError(name, "must be one band of floats from 0 to 1", "check the file")
    return scene.data


def float_bands(scene: xr.DataArray, bands: list[int]) -> da.Array:
    """Some bands of a scene, with NaN where they are missing."""
    data = select_bands(scene.data, bands)
    if data.dtype.kind == "f":
        return data
    return map_pixels(partial(as_floats, nodata=nodata_of(scene)), data, np.float32, len(bands))
