"""From a class map to a glacier inventory with the attributes of RGI 7."""

import datetime
import logging
import os
from collections.abc import Collection, Sequence
from contextlib import suppress
from typing import Any

from msgspec import to_builtins

from rasterseg.api.write import write
from rasterseg.chunked.plan import PlannedPass
from rasterseg.declarations import keywords
from rasterseg.glaciers import folder
from rasterseg.glaciers.inventory.inputs import InventoryInputs, Raster
from rasterseg.glaciers.inventory.products import CSV_FILES, Inventory, measure_products
from rasterseg.glaciers.inventory.report import inventory_report
from rasterseg.glaciers.inventory.survey import Survey
from rasterseg.glaciers.layers import write_layers
from rasterseg.glaciers.roles import describe_classes
from rasterseg.io.sources import Source
from rasterseg.io.transaction import PathLike, Transaction, in_folder
from rasterseg.jobs.job import files_among
from rasterseg.jobs.plan import Plan, Workload, run_plan
from rasterseg.model.model import Model
from rasterseg.options import InventoryOptions, OutlineOptions, RoleOptions

log = logging.getLogger(__name__)

INVENTORY_FILES = (folder.OUTLINES, *CSV_FILES, folder.RECORD, folder.REPORT)


@keywords(OutlineOptions, RoleOptions, InventoryOptions)
def make_inventory(
    labels: Raster,
    output: PathLike,
    *,
    dem: Raster | Sequence[Source],
    date: str | datetime.date | None = None,
    image: Raster | Sequence[Source] | None = None,
    confidence: Raster | None = None,
    model: Model | Source | Sequence[str] | None = None,
    held_out_accuracy: float | None = None,
    overwrite: bool = False,
    **options: Any,
) -> Inventory:
    """Outline and measure the glaciers of a class map, and write them to a folder with a report.

    Parameters
    ----------
    labels
        The map, with a CRS. It is copied to classes.tif, unless it is that file of `output`.
    output, overwrite
        The folder for outlines.gpkg, hypsometry.csv, inventory.json and report.html, and whether
        to replace existing ones.
    dem
        Heights: a file or its tiles in any CRS, or an array on the map's grid.
    date
        The ISO date that the map shows, in place of its own.
    image, confidence
        For the report: files, or arrays on the map's grid. Three bands of the image are shown.
    model, held_out_accuracy
        For the report: a model, its file, or lines that describe it; and a share from 0 to 1.
    **options

    Examples
    --------
    >>> result = make_inventory("truth.tif", "2020", dem="dem.tif", date="2020-09-14")
    >>> bool(result.glaciers["area_km2"].sum() > 0)
    True
    """
    options |= {"date": date, "image": image, "confidence": confidence, "model": model}
    plan = InventoryPlan(labels, output, dem=dem, held_out_accuracy=held_out_accuracy, **options)
    return run_plan(plan, overwrite)


class InventoryPlan(Plan[Inventory]):
    """The inventory's files, and a copy of the map unless the map is that file already."""

    def __init__(self, labels: Raster, output: PathLike, **options: Any) -> None:
        self.opened = InventoryInputs(labels, **options)
        self.inputs = self.opened.files
        self.folder = output
        outputs = in_folder(output, {name: name for name in (folder.CLASSES, *INVENTORY_FILES)})
        with suppress(OSError):  # If the folder cannot be read, writing to it will say so.
            if any(os.path.samefile(path, outputs[folder.CLASSES]) for path in files_among(labels)):
                del outputs[folder.CLASSES]
        if folder.CLASSES in outputs:
            folder.check_not_corrected(outputs[folder.CLASSES], files_among(labels))
        self.outputs = outputs

    def workload(self) -> Workload:
        passes = inventory_passes(self.outputs, confidence=self.opened.confidence is not None)
        if self.opened.classes is None:
            passes.insert(0, PlannedPass("Labels"))
        return Workload(self.opened.labels.expand_dims("band"), passes)

    def run(self, outputs: Transaction) -> Inventory:
        return write_inventory(self.opened, self.outputs, outputs)


def inventory_passes(names: Collection[str], *, confidence: bool) -> list[PlannedPass]:
    """Those of `write_inventory` for these files, once the classes' roles are known."""
    passes = [PlannedPass("Writing")] if folder.CLASSES in names else []
    passes += [PlannedPass("Reading the map"), PlannedPass("Outlines", 0, 2)]
    passes.append(PlannedPass("Elevations"))
    if folder.REPORT in names:
        pictures = 2 if confidence else 1
        passes.append(PlannedPass("Report", pictures, pictures))
    return passes


def write_inventory(
    inputs: InventoryInputs, names: Collection[str], staged: Transaction
) -> Inventory:
    """Make the inventory, and write only the files with these names."""
    labels = inputs.labels
    date = inputs.date
    classes = inputs.classes or inputs.read_roles()
    log.info("Classes. %s", describe_classes(classes, labels))
    if date is None:
        log.warning("the map has no date, which `glaciers change` needs; give `date`")
    if folder.CLASSES in names:
        write(labels.assign_attrs(date=date) if date else labels, staged[folder.CLASSES])
    survey = Survey(inputs, classes)
    tables = measure_products(survey)
    for name in names:
        if name == folder.OUTLINES:
            write_layers(tables, inputs.grid.crs, staged, name)
        elif name in CSV_FILES:
            folder.write_csv(CSV_FILES[name](tables), staged[name])
        elif name == folder.RECORD:
            roles = to_builtins(classes)
            accuracy = inputs.held_out_accuracy
            record = folder.InventoryRecord(date, roles, inputs.min_area, inputs.model, accuracy)
            record.map_sha256 = _checksum_as_made(staged)
            folder.write_record(record, staged[name])
        elif name == folder.REPORT:
            staged[name].write_text(inventory_report(survey, tables), encoding="utf-8")
    glaciers = tables["glaciers"]
    log.info(
        "%d glaciers, %.2f +/- %.2f km2; %d cut by the edge, %d by cloud; %d vanished; %d lakes",
        len(glaciers),
        *glaciers[["area_km2", "area_err_km2", "cut_by_edge", "cut_by_cloud"]].sum(),
        len(tables["vanished"]),
        len(tables["lakes"]),
    )
    if patchy := int((glaciers["dem_share"] < 0.9).sum()):
        log.warning("the DEM lacks over a tenth of %d glaciers; see their dem_share", patchy)
    return Inventory(**tables, crs=inputs.grid.crs)


def _checksum_as_made(outputs: Transaction) -> str:
    """Of the map that this run writes, or else of the folder's own if nobody has corrected it."""
    path = outputs.paths[folder.RECORD].with_name(folder.CLASSES)
    for name, staged in outputs.staged.items():
        if outputs.paths[name] == path:
            return folder.checksum(staged)
    return folder.checksum(path) if path.exists() and not folder.is_corrected(path) else ""
