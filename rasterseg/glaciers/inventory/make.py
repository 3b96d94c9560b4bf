"""From a class map to a glacier inventory with the attributes of RGI 7."""

import datetime
import logging
import os
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from rasterseg.api.write import write
from rasterseg.chunked.plan import PlannedPass
from rasterseg.glaciers import folder
from rasterseg.glaciers.divides import MIN_AREA_KM2
from rasterseg.glaciers.inventory.inputs import (
    InventoryInputs,
    Raster,
    check_areas,
    files_among,
    old_outlines,
    open_inputs,
)
from rasterseg.glaciers.inventory.products import CSV_FILES, Inventory, measure_products
from rasterseg.glaciers.inventory.report import inventory_report
from rasterseg.glaciers.inventory.survey import survey_map
from rasterseg.glaciers.roles import Chosen, ClassRoles, describe_classes, roles_of_map
from rasterseg.io.sources import Source
from rasterseg.io.transaction import PathLike, output_folder
from rasterseg.model.model import Model

__all__ = ["check_areas", "old_outlines"]
log = logging.getLogger(__name__)

INVENTORY_FILES = (folder.OUTLINES, *CSV_FILES, folder.RECORD, folder.REPORT)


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
    inputs = open_inputs(
        labels,
        {
            "glacier_class": glacier_class,
            "debris_class": debris_class,
            "lake_class": lake_class,
            "cloud_class": cloud_class,
        },
        dem=dem,
        outlines=outlines,
        outline_layer=outline_layer,
        id_field=id_field,
        date=date,
        min_area=min_area,
        image=image,
        confidence=confidence,
        model=model,
        held_out_accuracy=held_out_accuracy,
    )
    read = files_among(labels, dem, outlines, image, confidence, model)
    with output_folder(output, files_to_write(labels, output), read, overwrite) as staged:
        return write_inventory(inputs, staged)


def files_to_write(labels: Raster, output: PathLike) -> tuple[str, ...]:
    """The inventory's files, and a copy of the map unless the map is that file already."""
    copy = os.path.join(output, folder.CLASSES)
    for path in files_among(labels):
        with suppress(OSError):  # If the folder cannot be read, writing to it will say so.
            if os.path.samefile(path, copy):
                return INVENTORY_FILES
    return folder.CLASSES, *INVENTORY_FILES


def inventory_passes(
    names: Collection[str], *, confidence: bool, counts: bool
) -> list[PlannedPass]:
    """Those of `write_inventory` for these files. `counts` is true if the roles are not settled."""
    passes = []
    if counts:
        passes.append(PlannedPass("Labels"))
    if folder.CLASSES in names:
        passes.append(PlannedPass("Writing"))
    passes += [
        PlannedPass("Reading the map"),
        PlannedPass("Outlines", 0, 2),
        PlannedPass("Elevations"),
    ]
    if folder.REPORT in names:
        pictures = 2 if confidence else 1
        passes.append(PlannedPass("Report", pictures, pictures))
    return passes


def write_inventory(inputs: InventoryInputs, paths: Mapping[str, Path]) -> Inventory:
    """Make the inventory, and write only the files in `paths`, which is {file name: path}."""
    labels, classes, date = inputs.labels, inputs.classes, inputs.date
    if not isinstance(classes, ClassRoles):
        classes = roles_of_map(labels, inputs.source, classes)
    log.info("Classes. %s", describe_classes(classes, labels))
    if date is None:
        log.warning("the map has no date, which `glaciers change` needs; give `date`")
    if folder.CLASSES in paths:
        write(labels.assign_attrs(date=date) if date else labels, paths[folder.CLASSES])
    survey = survey_map(inputs, classes)
    tables = measure_products(survey)
    record = folder.InventoryRecord(
        date, classes, inputs.min_area, inputs.model, inputs.held_out_accuracy
    )
    for name, path in paths.items():
        if name == folder.OUTLINES:
            folder.write_layers(tables, inputs.grid.crs, path)
        elif name in CSV_FILES:
            folder.write_csv(CSV_FILES[name](tables), path)
        elif name == folder.RECORD:
            folder.write_record(record, path)
        elif name == folder.REPORT:
            path.write_text(inventory_report(survey, tables, record), encoding="utf-8")
    _log_summary(result := Inventory(**tables, crs=inputs.grid.crs))
    return result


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
