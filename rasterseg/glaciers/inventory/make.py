"""From a class map to a glacier inventory with the attributes of RGI 7."""

import datetime
import logging
import os
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

import dask.array as da
import msgspec
import numpy as np
import pandas as pd
import shapely
import xarray as xr

from rasterseg.api.write import write
from rasterseg.errors import InputError, option
from rasterseg.glaciers import folder
from rasterseg.glaciers.divides import MIN_AREA_KM2, find_glaciers
from rasterseg.glaciers.inventory.hypsometry import layer_on, open_heights, thousandths
from rasterseg.glaciers.inventory.images import backdrop_bands, map_layers
from rasterseg.glaciers.inventory.report import inventory_report
from rasterseg.glaciers.inventory.tables import Inventory, tabulate
from rasterseg.glaciers.outlines import GLACIER_LAYER, Outlines, read_outlines
from rasterseg.glaciers.roles import Chosen, choose_classes, describe_classes
from rasterseg.io.sources import Source, redacted
from rasterseg.io.transaction import PathLike, output_folder
from rasterseg.io.xarrays import grid_of
from rasterseg.jobs.job import describe
from rasterseg.labels.maps import open_map
from rasterseg.model.file import load_model
from rasterseg.model.model import Model
from rasterseg.raster.geodesy import transformed
from rasterseg.raster.grid import Grid
from rasterseg.scenes.adapt import as_scene
from rasterseg.scenes.open import open_scene

log = logging.getLogger(__name__)

Raster = Source | xr.DataArray


def make_inventory(
    labels: Raster,
    output: PathLike,
    *,
    dem: Raster,
    outlines: Source | None = None,
    outline_layer: str | None = None,
    id_field: str | None = None,
    date: str | datetime.date | None = None,
    glacier_class: Chosen = (),
    debris_class: Chosen = (),
    lake_class: Chosen = (),
    cloud_class: Chosen = (),
    min_area: float = MIN_AREA_KM2,
    image: Raster | Sequence[Source] | None = None,
    confidence: Raster | None = None,
    model: Model | Source | Sequence[str] | None = None,
    held_out_accuracy: float | None = None,
    overwrite: bool = False,
) -> Inventory:
    """Outline and measure the glaciers of a class map, and write them to a folder with a report.

    Parameters
    ----------
    labels
        The map, with a CRS. It is copied to classes.tif, unless it is that file of `output`.
    output
        The folder for outlines.gpkg, hypsometry.csv, inventory.json and report.html.
    dem
        Heights: a file in any CRS, or an array on the map's grid.
    outlines, outline_layer, id_field
        Old outlines, which split the ice into glaciers and lend their ids. The layer and the
        field are needed only if they are not those of RGI, GLIMS or an earlier inventory.
    date
        The ISO date that the map shows, in place of its own.
    glacier_class, debris_class, lake_class, cloud_class
        Names or values. By default they follow from the classes' names. Debris is glacier too.
    min_area
        In km², of glaciers, lakes and detached ice.
    image, confidence
        For the report: files, or arrays on the map's grid. Three bands of the image are shown.
    model, held_out_accuracy
        For the report: a model, its file, or lines that describe it; and a share from 0 to 1.
    overwrite
        Whether to replace existing outputs.

    Examples
    --------
    >>> result = make_inventory("map.tif", "2020", dem="dem.tif")  # doctest: +SKIP
    >>> result.glaciers["area_km2"].sum()  # doctest: +SKIP
    """
    inputs = files_among(labels, dem, outlines, image, confidence, model)
    copy = Path(output) / folder.CLASSES
    in_place = copy.is_file() and any(
        os.path.exists(path) and copy.samefile(path) for path in files_among(labels)
    )
    source = next(map(redacted, files_among(labels)), "the map")
    labels = _as_map(labels)
    grid = grid_of(labels)
    check_areas(grid, source, min_area)
    names = [*[folder.CLASSES] * (not in_place), *folder.INVENTORY_FILES]
    with output_folder(output, names, inputs, overwrite) as staged:
        heights = open_heights(dem, grid)
        scene = None if image is None else _as_scene(image, grid)
        picture = (
            None if scene is None else layer_on(scene, grid, "the image", *backdrop_bands(scene))
        )
        ratings = None if confidence is None else _ratings(confidence, grid)
        old = old_outlines(outlines, grid, outline_layer, id_field)
        roles = {"glacier": glacier_class, "debris": debris_class, "lake": lake_class}
        record = folder.InventoryRecord(
            _iso_date(
                date or labels.attrs.get("date") or (scene is not None and scene.attrs.get("date"))
            ),
            choose_classes(labels, source, **roles, cloud=cloud_class),
            min_area,
            *_model_notes(model, held_out_accuracy),
        )
        notes = {
            "Map": _base_name(source),
            "Classes": describe_classes(record.classes, labels),
            "DEM": "" if isinstance(dem, xr.DataArray) else _base_name(dem),
            "Old outlines": _base_name(outlines or ""),
        }
        log.info("Classes. %s", notes["Classes"])
        if record.date is None:
            log.warning("the map has no date, which `glaciers change` needs; give `date`")
        if not in_place:
            dated = labels.assign_attrs(date=record.date) if record.date else labels
            write(dated, staged[folder.CLASSES])
        ground, zone = find_glaciers(labels, grid, record.classes, old.geometries, min_area)
        result = tabulate(ground, zone, old, heights, ratings, record, notes["DEM"])
        _write_tables(result, staged)
        staged[folder.RECORD].write_bytes(msgspec.json.format(msgspec.json.encode(record)))
        layers = map_layers(ground, heights, picture, ratings)
        page = inventory_report(result, grid, layers, old, record, notes)
        staged[folder.REPORT].write_text(page, encoding="utf-8")
        _log_summary(result)
    return result


def check_areas(grid: Grid, source: str, min_area: float) -> None:
    """Refuse what keeps areas from being measured."""
    if not 0 <= min_area < np.inf:
        raise InputError(option("min_area", min_area), "", "give km², from 0")
    if grid.crs is None or not (grid.crs.is_projected or grid.crs.is_geographic):
        raise InputError(source, "has no CRS, so areas are unknown", "georeference it")


def files_among(*given: object) -> list[str]:
    """The paths among some inputs, and those that arrays were opened from."""
    paths: list[str] = []
    for item in given:
        if isinstance(item, xr.DataArray):
            paths += files_among(item.attrs.get("sources"), item.encoding.get("source"))
        elif isinstance(item, str | os.PathLike):
            paths.append(os.fspath(item))
        elif isinstance(item, list | tuple):
            paths += files_among(*item)
    return paths


def _base_name(path: Source) -> str:
    return PurePosixPath(redacted(path)).name


def _as_map(labels: Raster) -> xr.DataArray:
    if not isinstance(labels, xr.DataArray):
        return open_map(labels)
    scene = as_scene(labels.astype(np.uint8) if labels.dtype == bool else labels)
    if scene.sizes["band"] != 1 or scene.dtype.kind == "f":
        raise InputError(
            None, "the map must be one band of integers of up to 32 bits", "see open_map"
        )
    return scene.isel(band=0, drop=True).rename("labels")


def _as_scene(raster: Raster | Sequence[Source], grid: Grid) -> xr.DataArray:
    return as_scene(raster) if isinstance(raster, xr.DataArray) else open_scene(raster, grid=grid)


def _ratings(confidence: Raster, grid: Grid) -> da.Array:
    scene = _as_scene(confidence, grid)
    if scene.sizes["band"] != 1 or scene.dtype.kind != "f":
        raise InputError(
            None, "the confidence must be one band of floats from 0 to 1", "check the file"
        )
    return layer_on(scene, grid, "the confidence", 0)


def old_outlines(
    source: Source | None, grid: Grid, layer: str | None, id_field: str | None
) -> Outlines:
    if source is None:
        return Outlines.none()
    old = read_outlines(source, grid, layer=layer, id_field=id_field)
    extent = transformed(shapely.box(0, 0, *grid.shape[::-1]), grid.transform)
    old = old.take(np.flatnonzero(shapely.intersects(extent, old.geometries)))
    if not len(old):
        raise InputError(
            redacted(source), "has no outline on the map", "check its region and its CRS"
        )
    return old


def _iso_date(given: object) -> str | None:
    try:
        return datetime.datetime.fromisoformat(str(given)).date().isoformat() if given else None
    except ValueError:
        raise InputError(option("date", given), "", "write it as YYYY-MM-DD") from None


def _model_notes(
    model: Model | Source | Sequence[str] | None, accuracy: float | None
) -> tuple[tuple[str, ...], float | None]:
    if isinstance(model, str | os.PathLike):
        model = load_model(model)
    if not isinstance(model, Model):
        return tuple(model or ()), accuracy
    bands = f"Bands: {', '.join(band.name for band in model.bands)}"
    return (
        bands,
        *describe(model),
    ), model.report.held_out_accuracy if accuracy is None else accuracy


def _write_tables(result: Inventory, staged: dict[str, Path]) -> None:
    layers = {GLACIER_LAYER: result.glaciers, "debris": result.debris, "lakes": result.lakes}
    layers |= {"vanished": result.vanished, "unobserved": result.unobserved}
    folder.write_layers(layers, result.crs, staged[folder.OUTLINES])
    parts = [result.glaciers[["rgi_id", "area_km2"]], thousandths(result.hypsometry)]
    folder.write_csv(pd.concat(parts, axis=1), staged[folder.HYPSOMETRY])


def _log_summary(result: Inventory) -> None:
    glaciers = result.glaciers
    log.info(
        "%d glaciers, %.2f +/- %.2f km2; %d cut by the edge, %d by cloud; %d vanished; %d lakes",
        len(glaciers),
        *glaciers[["area_km2", "area_err_km2", "cut_by_edge", "cut_by_cloud"]].sum(),
        len(result.vanished),
        len(result.lakes),
    )
    if patchy := int((glaciers["dem_share"] < 0.9).sum()):
        log.warning("the DEM lacks over a tenth of %d glaciers; see their dem_share", patchy)
