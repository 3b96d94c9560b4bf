"""Glacier change between inventories, or against old outlines."""

import logging
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from rasterseg.chunked.plan import PlannedPass
from rasterseg.declarations import keywords
from rasterseg.errors import InputError
from rasterseg.glaciers import folder
from rasterseg.glaciers.change.maps import DatedMap, common_grid, inherited_outlines
from rasterseg.glaciers.change.report import change_report
from rasterseg.glaciers.change.tables import Change, PairRule, tabulate
from rasterseg.glaciers.inventory.make import INVENTORY_FILES
from rasterseg.glaciers.layers import write_layers
from rasterseg.glaciers.outlines import GLACIERS, read_outlines
from rasterseg.io.sources import Source
from rasterseg.io.transaction import PathLike, Transaction, in_folder
from rasterseg.jobs.job import files_among
from rasterseg.jobs.plan import Plan, Workload, run_plan
from rasterseg.options import ChangeOptions, OutlineOptions

log = logging.getLogger(__name__)

FILES = ("change.gpkg", "change.csv", "intervals.csv", "totals.csv", folder.REPORT)


@keywords(OutlineOptions, ChangeOptions)
def measure_change(
    folders: PathLike | Sequence[PathLike],
    output: PathLike,
    *,
    overwrite: bool = False,
    **options: Any,
) -> Change:
    """Measure each glacier's change of area, over what was observed on both of its dates.

    An old outline counts as one more date of its glacier.

    Parameters
    ----------
    folders
        Inventories, of any dates, footprints and CRSs.
    output
        The folder for change.gpkg, change.csv, intervals.csv, totals.csv and report.html.
    overwrite
        Whether to replace existing outputs.
    **options

    Examples
    --------
    >>> from rasterseg.glaciers import make_inventory
    >>> for year in ("2000", "2020"):
    ...     _ = make_inventory("truth.tif", f"in-{year}", dem="dem.tif", date=f"{year}-09-01")
    >>> float(measure_change(["in-2000", "in-2020"], "change").totals["change_km2"][0])
    0.0
    """
    return run_plan(ChangePlan(folders, output, **options), overwrite)


class ChangePlan(Plan[Change]):
    """The files of `measure_change`, or only `outputs`."""

    def __init__(
        self,
        folders: PathLike | Sequence[PathLike],
        output: PathLike,
        outputs: Mapping[str, PathLike] | None = None,
        *,
        outlines: Source | Sequence[Source] | None = None,
        min_observed: float = PairRule.min_observed,
        min_years: float = PairRule.min_years,
        **options: Any,
    ) -> None:
        self.rule = PairRule(min_observed, min_years)
        given = [folders] if isinstance(folders, str | os.PathLike) else folders
        if not (paths := list(map(Path, given))):
            raise InputError(None, "no inventory was given", "name at least one folder")
        if outlines is None and any(options.values()):
            log.warning(
                "the outlines' layer, id field and date have no effect here without `outlines`, "
                "or against_outlines in a workflow"
            )
        self.maps = maps = [DatedMap(path) for path in dict.fromkeys(paths)]
        maps.sort(key=lambda scene: (scene.day, scene.grid.centre, scene.path.name))
        self.common = common = common_grid(maps)
        if outlines is None:
            self.known = inherited_outlines(maps, common)
        else:
            extents = [each.extent(common) for each in maps]
            self.known = read_outlines(common, outlines, extents, **options)
        if maps[0].day == maps[-1].day and self.known["earliest"].isna().all():
            remedy = "add an inventory, or `outlines` with a field src_date or an `outline_date`"
            raise InputError(None, "change needs two dates", remedy)
        # No output may replace a file of an inventory, whether or not it is read.
        files = [path / name for path in paths for name in INVENTORY_FILES]
        self.inputs = files_among([file for file in files if file.exists()], outlines)
        self.folder = output
        self.outputs = outputs or in_folder(output, {name: name for name in FILES})

    def workload(self) -> Workload:
        count = len(self.maps)
        # Each map's ice and unobserved pixels are traced, if it has any.
        passes = [PlannedPass("Reading the map", count, count)]
        passes.append(PlannedPass("Outlines", 0, 2 * count))
        return Workload(self.maps[0].labels.expand_dims("band"), passes)

    def run(self, outputs: Transaction) -> Change:
        result = tabulate(self.maps, self.known, self.rule, self.common)
        glaciers = result.glaciers
        total = result.totals.iloc[0]
        tables = {
            "change.csv": glaciers.drop(columns="geometry"),
            "intervals.csv": result.intervals,
            "totals.csv": result.totals,
        }
        for name in self.outputs:
            if name in tables:
                folder.write_csv(tables[name], outputs[name])
            elif name == folder.REPORT:
                page = change_report(result, self.maps, self.common, self.rule)
                outputs[name].write_text(page, encoding="utf-8")
            else:
                layers = {GLACIERS: glaciers, "changes": result.changes}
                write_layers(layers, result.crs, outputs, name)
        log.info(
            "%d of %d glaciers compared: %+.3f +/- %.3f km2, %+.2f +/- %.2f %% a year",
            total["glaciers"],
            len(glaciers),
            *total[["change_km2", "change_err_km2", "rate_pct_yr", "rate_err_pct_yr"]],
        )
        return result
