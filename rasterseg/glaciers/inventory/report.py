"""What the report of an inventory says, around the sections of its products."""

from affine import Affine

from rasterseg.glaciers.folder import InventoryRecord
from rasterseg.glaciers.inventory.images import map_layers
from rasterseg.glaciers.inventory.products import PRODUCTS
from rasterseg.glaciers.inventory.survey import Survey, Tables
from rasterseg.glaciers.roles import describe_classes
from rasterseg.raster.geodesy import transformed, true_sides
from rasterseg.report.page import Frame, Layer, Section, chart, flag_notes, render, size_classes

_FLAGS = {"cut_by_edge": "edge", "cut_by_cloud": "cloud", "is_new": "new"}
_COLUMNS = {
    "rgi_id": ("Glacier", None),
    "glac_name": ("Name", None),
    "area_km2": ("Area km²", 3),
    "area_err_km2": ("± km²", 3),
    "change_km2": ("Change km²", 3),
}


def inventory_report(survey: Survey, tables: Tables, record: InventoryRecord) -> str:
    inputs, glaciers = survey.inputs, tables["glaciers"]
    grid, old = inputs.grid, inputs.old
    # In metres, since pixels need not be square.
    across, down = true_sides(grid)
    frame = Frame(grid.shape[1] * across, grid.shape[0] * down, 1)
    to_frame = Affine.scale(across, down) @ ~grid.transform
    layers = map_layers(survey.mapped, inputs)
    table = glaciers.assign(flags=flag_notes(glaciers, _FLAGS))
    total = glaciers[["area_km2", "area_err_km2", *_FLAGS]].sum()
    cut = f"{total['cut_by_edge']:,.0f} cut by the edge, {total['cut_by_cloud']:,.0f} by cloud"
    first = [
        ("Glacier area", f"{total['area_km2']:,.2f} km²", f"± {total['area_err_km2']:,.2f} km²"),
        ("Glaciers", f"{len(glaciers):,}", cut),
    ]
    if len(old):
        paths = frame.paths(transformed(old.geometries, to_frame))
        layers.append(Layer("Old outlines", {"": "#e8590c"}, paths=paths, style="old"))
        table["change_km2"] = glaciers["area_km2"] - glaciers["old_area_km2"]
        before = glaciers["old_area_km2"].sum() + tables["vanished"]["old_area_km2"].sum()
        change = f"{glaciers['area_km2'][~glaciers['is_new']].sum() - before:+z,.2f} km²"
        first.append(("Against old outlines", change, "on observed ground"))
        unseen = f"besides {len(tables['unobserved']):,} unobserved"
        first.append(("Vanished", f"{len(tables['vanished']):,}", unseen))
    paths = frame.paths(transformed(glaciers["geometry"].to_numpy(), to_frame))
    layers.append(Layer("Outlines", {"": "#0b3c66"}, paths=paths, style="glaciers"))
    last = []
    if record.held_out_accuracy is not None:
        accuracy = f"{100 * record.held_out_accuracy:.1f} %"
        last.append(("Held-out accuracy", accuracy, "on blocks of the labels"))
    sizes = glaciers["area_km2"].groupby(size_classes(glaciers["area_km2"]), observed=True)
    by_size = sizes.sum().rename(lambda name: f"{name} ({sizes.size()[name]:,})")
    size_chart = chart("Area by size", "km², by class (glaciers)", by_size)
    return render(
        table,
        [
            Section(first, _COLUMNS),
            *(product.section(survey, tables) for product in PRODUCTS),
            Section(last, {"flags": ("Flags", None)}, [size_chart]),
        ],
        title="Glacier inventory",
        subtitle=record.date or "Undated",
        frame=frame,
        layers=layers,
        sort="Area km²",
        notes={
            "Map": inputs.file_names["map"],
            "Classes": describe_classes(survey.classes, inputs.labels),
            "DEM": inputs.file_names["DEM"],
            "Old outlines": inputs.file_names["outlines"],
            "Grid": f"{grid.shape[1]:,} × {grid.shape[0]:,} pixels of {grid.pixel_metres:.3g} m",
            "Minimum area": f"{record.min_area_km2:g} km²",
            "Uncertainty": "Half a pixel along clean margins and one along debris; none along "
            "divides, cloud or the edge. Totals add them up. Misclassified ground is not included.",
        },
        models={"": record} if record.model else {},
    )
