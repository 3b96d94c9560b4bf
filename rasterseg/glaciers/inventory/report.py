"""What the report of an inventory says."""

import numpy as np
import pandas as pd
from affine import Affine

from rasterseg.glaciers.folder import InventoryRecord
from rasterseg.glaciers.inventory.hypsometry import BAND_METRES
from rasterseg.glaciers.inventory.tables import Inventory
from rasterseg.glaciers.outlines import Outlines
from rasterseg.raster.geodesy import pixel_steps, transformed
from rasterseg.raster.grid import Grid
from rasterseg.report.page import Frame, Layer, chart, flag_notes, render, size_classes

_MOST_BARS = 20
_FLAGS = {"cut_by_edge": "edge", "cut_by_cloud": "cloud", "is_new": "new"}
_COLUMNS = {
    "rgi_id": ("Glacier", None),
    "glac_name": ("Name", None),
    "area_km2": ("Area km²", 3),
    "area_err_km2": ("± km²", 3),
    "change_km2": ("Change km²", 3),
    "zmin_m": ("Lowest m", 0),
    "zmed_m": ("Median m", 0),
    "zmax_m": ("Highest m", 0),
    "slope_deg": ("Slope °", 1),
    "aspect_deg": ("Aspect °", 0),
    "debris_share": ("Debris", 2),
    "observed_share": ("Observed", 2),
    "confidence": ("Confidence", 2),
    "flags": ("Flags", None),
}


def inventory_report(
    result: Inventory,
    grid: Grid,
    pictures: list[Layer],
    old: Outlines,
    record: InventoryRecord,
    notes: dict[str, str],
) -> str:
    glaciers = result.glaciers
    # In metres, since pixels need not be square.
    steps = pixel_steps(grid, *np.array(grid.shape)[:, None] / 2)[0]
    across, down = np.linalg.norm(steps, axis=0).tolist()
    frame = Frame(grid.shape[1] * across, grid.shape[0] * down, 1)
    to_frame = Affine.scale(across, down) @ ~grid.transform
    layers = list(pictures)
    if len(old):
        paths = frame.paths(transformed(old.geometries, to_frame))
        layers.append(Layer("Old outlines", {"": "#e8590c"}, paths=paths, style="old"))
    paths = frame.paths(transformed(glaciers["geometry"].to_numpy(), to_frame))
    layers.append(Layer("Outlines", {"": "#0b3c66"}, paths=paths, style="glaciers"))

    total = glaciers[["area_km2", "area_err_km2", "debris_km2", *_FLAGS]].sum()
    cut = f"{total['cut_by_edge']:,.0f} cut by the edge, {total['cut_by_cloud']:,.0f} by cloud"
    figures = [
        ("Glacier area", f"{total['area_km2']:,.2f} km²", f"± {total['area_err_km2']:,.2f} km²"),
        ("Glaciers", f"{len(glaciers):,}", cut),
    ]
    if len(old):
        before = glaciers["old_area_km2"].sum() + result.vanished["old_area_km2"].sum()
        change = f"{glaciers['area_km2'][~glaciers['is_new']].sum() - before:+z,.2f} km²"
        figures.append(("Against old outlines", change, "on observed ground"))
        unseen = f"besides {len(result.unobserved):,} unobserved"
        figures.append(("Vanished", f"{len(result.vanished):,}", unseen))
    if record.classes.debris:
        figures.append(("Debris cover", f"{total['debris_km2']:,.2f} km²", "part of the area"))
    if record.classes.lake:
        area = f"{result.lakes['area_km2'].sum():,.2f} km²"
        figures.append(("Lakes", f"{len(result.lakes):,}", area))
    if record.held_out_accuracy is not None:
        accuracy = f"{100 * record.held_out_accuracy:.1f} %"
        figures.append(("Held-out accuracy", accuracy, "on blocks of the labels"))
    sizes = glaciers["area_km2"].groupby(size_classes(glaciers["area_km2"]), observed=True)
    by_size = sizes.sum().rename(lambda name: f"{name} ({sizes.size()[name]:,})")
    table = glaciers.assign(flags=flag_notes(glaciers, _FLAGS))
    if len(old):
        table["change_km2"] = glaciers["area_km2"] - glaciers["old_area_km2"]
    unused = {
        "glac_name": not glaciers["glac_name"].any(),
        "debris_share": not record.classes.debris,
    }
    return render(
        table,
        {name: head for name, head in _COLUMNS.items() if not unused.get(name)},
        title="Glacier inventory",
        subtitle=record.date or "Undated",
        figures=figures,
        frame=frame,
        layers=layers,
        charts=[_hypsometry(result), chart("Area by size", "km², by class (glaciers)", by_size)],
        sort="Area km²",
        notes={
            **notes,
            "Grid": f"{grid.shape[1]:,} × {grid.shape[0]:,} pixels of {grid.pixel_metres:.3g} m",
            "Minimum area": f"{record.min_area_km2:g} km²",
            "Uncertainty": "Half a pixel along clean margins and one along debris; none along "
            "divides, cloud or the edge. Totals add them up. Misclassified ground is not included.",
        },
        models={"": record} if record.model else {},
    )


def _hypsometry(result: Inventory) -> dict:
    with_heights = result.glaciers["area_km2"] * result.glaciers["dem_share"]
    areas = result.hypsometry.mul(with_heights, axis=0).sum()
    height = BAND_METRES * max(1, -(-len(areas) // _MOST_BARS))
    areas = areas.groupby(pd.Index(areas.index // height * height)).sum().iloc[::-1]
    note = f"km² in each band of {height} m, from the height shown"
    if (voids := result.glaciers["area_km2"].sum() - with_heights.sum()) >= 0.01:
        note += f"; the DEM lacks {voids:,.2f} km²"
    return chart("Hypsometry", note, areas.rename(lambda low: f"{low:,} m"))
