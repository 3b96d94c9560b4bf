"""Glacier change between inventories, or against old outlines."""

import logging
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from rasterseg.chunked.plan import PlannedPass
from rasterseg.errors import InputError
from rasterseg.glaciers import folder
from rasterseg.glaciers.change.maps import (
    DatedMap,
    common_grid,
    inherited_outlines,
    open_maps,
)
from rasterseg.glaciers.change.pairs import (
    PairRule,
)
from rasterseg.glaciers.change.report import change_report
from rasterseg.glaciers.change.tables import Change, tabulate
from rasterseg.glaciers.inventory.make import INVENTORY_FILES
from rasterseg.glaciers.outlines import GLACIER_LAYER, Outlines, read_outlines
from rasterseg.io.sources import Source
from rasterseg.io.transaction import PathLike, output_folder
from rasterseg.raster.grid import Grid

log = logging.getLogger(__name__)

FILES = ("change.gpkg", "change.csv", "intervals.csv", "totals.csv", folder.REPORT)


@dataclass(frozen=True, eq=False)
class ChangeInputs:
    """Inventories in order of date, and the known glaciers on a grid that covers them all."""

    maps: list[DatedMap]
    common: Grid
    known: Outlines
    rule: PairRule
    files: list[Source]  # which no output may replace


def measure_change(
    folders: PathLike | Sequence[PathLike],
    output: PathLike,
    *,
    outlines: Source | None = None,
    outline_layer: str | None = None,
    id_field: str | None = None,
    outline_date: str | None = None,
    min_observed: float = PairRule.min_observed,
    min_years: float = PairRule.min_years,
    overwrite: bool = False,
) -> Change:
    """Measure each glacier's change of area, over the ground observed on both of its dates.

    Parameters
    ----------
    folders
        Inventories, of any dates, footprints and CRSs.
    output
        The folder for change.gpkg, change.csv, intervals.csv, totals.csv and report.html.
    outlines, outline_layer, id_field, outline_date
        Old outlines. They split the ice, and each is one more date of its glacier.
        `outline_date` stands for those that have no date.
    min_observed, min_years
        The share of a glacier that both dates must show, and the time between them.
    overwrite
        Whether to replace existing outputs.

    Examples
    --------
    >>> measure_change(["2000", "2020"], "change").totals  # doctest: +SKIP
    """
    inputs = open_inventories(
        folders,
        outlines=outlines,
        outline_layer=outline_layer,
        id_field=id_field,
        outline_date=outline_date,
        min_observed=min_observed,
        min_years=min_years,
    )
    with output_folder(output, FILES, inputs.files, overwrite) as staged:
        return write_change(inputs, staged)


def open_inventories(
    folders: PathLike | Sequence[PathLike],
    *,
    outlines: Source | None = None,
    outline_layer: str | None = None,
    id_field: str | None = None,
    outline_date: str | None = None,
    **limits: float,
) -> ChangeInputs:
    """Open and check the inputs of `measure_change`, without a pass over any raster."""
    rule = PairRule(**limits)
    paths = [Path(p) for p in ([folders] if isinstance(folders, str | os.PathLike) else folders)]
    if not paths:
        raise InputError(None, "no inventory was given", "name at least one folder")
    if outlines is None and (outline_layer or id_field or outline_date):
        log.warning(
            "the outlines' layer, id field and date have no effect here without `outlines`, or "
            "against_outlines in a workflow"
        )
    maps = open_maps(paths)
    common = common_grid(maps)
    files: list[Source] = [path / name for path in paths for name in INVENTORY_FILES]
    if outlines is None:
        known = inherited_outlines(maps, common)
    else:
        files.append(outlines)
        known = read_outlines(
            outlines, common, layer=outline_layer, id_field=id_field, date=outline_date
        )
        known = known.touching([each.extent(common) for each in maps], outlines)
    if maps[0].day == maps[-1].day and known.table["earliest"].isna().all():
        raise InputError(
            None,
            "change needs two dates",
            "give inventories of different dates, or `outlines` that have dates, in a field "
            "src_date or from `outline_date`",
        )
    return ChangeInputs(maps, common, known, rule, files)


def change_passes(maps: int) -> list[PlannedPass]:
    """Those of `write_change`. Each map's ice and unobserved pixels are traced, if it has any."""
    return [PlannedPass("Reading the map", maps, maps), PlannedPass("Outlines", 0, 2 * maps)]


def write_change(inputs: ChangeInputs, paths: Mapping[str, Path]) -> Change:
    """Measure the change, and write only the files in `paths`, which is {file name: path}."""
    result = tabulate(inputs.maps, inputs.known, inputs.rule, inputs.common)
    glaciers, total = result.glaciers, result.totals.iloc[0]
    for name, path in paths.items():
        match name:
            case "change.gpkg":
                layers = {GLACIER_LAYER: glaciers, "changes": result.changes}
                folder.write_layers(layers, result.crs, path)
            case "change.csv":
                folder.write_csv(glaciers.drop(columns="geometry"), path)
            case "intervals.csv" | "totals.csv":
                folder.write_csv(getattr(result, name.removesuffix(".csv")), path)
            case folder.REPORT:
                page = change_report(result, inputs.maps, inputs.common, inputs.rule)
                path.write_text(page, encoding="utf-8")
    log.info(
        "%d of %d glaciers compared: %+.3f +/- %.3f km2, %+.2f +/- %.2f %% a year",
        total["glaciers"],
        len(glaciers),
        *total[["change_km2", "change_err_km2", "rate_pct_yr", "rate_err_pct_yr"]],
    )
    return result
