"""The report of an inventory: its map, and its figures around those of the products."""

import base64
import io

import dask.array as da
import numpy as np
import xarray as xr
from affine import Affine
from PIL import Image

from rasterseg.chunked.execute import stream
from rasterseg.chunked.halo import map_tiles
from rasterseg.glaciers.divides import CoverRuns
from rasterseg.glaciers.inventory.inputs import InventoryInputs, float_bands
from rasterseg.glaciers.inventory.products import PRODUCTS
from rasterseg.glaciers.inventory.survey import Survey, Tables
from rasterseg.glaciers.roles import Cover, describe_classes
from rasterseg.raster.geodesy import true_sides
from rasterseg.raster.legend import rgb
from rasterseg.raster.window import Window
from rasterseg.report.page import Frame, Layer, Section, chart, flag_notes, render, size_classes
from rasterseg.zonal.run_length import position

_SIDE = 1600  # Pictures are thinned tile by tile to about the size of a screen.
_COVERS = {
    Cover.ICE: ("Glacier", "#5cc2f0", 110),
    Cover.DEBRIS: ("Debris cover", "#c9772f", 170),
    Cover.LAKE: ("Lake", "#1746c9", 220),
    Cover.UNOBSERVED: ("Unobserved", "#b9a3d6", 220),
}
_DOUBT = {0.5: "#b3124d", 0.75: "#f6a83c", 1.0: "#f7f7f2"}
_FLAGS = {"cut_by_edge": "edge", "cut_by_cloud": "cloud", "is_new": "new"}
_COLUMNS = {
    "rgi_id": ("Glacier", None),
    "glac_name": ("Name", None),
    "area_km2": ("Area km²", 3),
    "area_err_km2": ("± km²", 3),
    "change_km2": ("Change km²", 3),
}


def inventory_report(survey: Survey, tables: Tables) -> str:
    inputs = survey.inputs
    glaciers = tables["glaciers"]
    grid = inputs.grid
    old = inputs.old
    # In metres, since pixels need not be square.
    across, down = true_sides(grid)
    to_metres = Affine.scale(across, down) @ ~grid.transform
    frame = Frame(grid.shape[1] * across, grid.shape[0] * down, to_metres)
    layers = _pictures(survey.mapped, inputs)
    table = glaciers.assign(flags=flag_notes(glaciers, _FLAGS))
    total = glaciers[["area_km2", "area_err_km2", *_FLAGS]].sum()
    cut = f"{total['cut_by_edge']:,.0f} cut by the edge, {total['cut_by_cloud']:,.0f} by cloud"
    first = [
        ("Glacier area", f"{total['area_km2']:,.2f} km²", f"± {total['area_err_km2']:,.2f} km²"),
        ("Glaciers", f"{len(glaciers):,}", cut),
    ]
    if len(old):
        layers.append(frame.layer("Old outlines", old["geometry"], "old", "#e8590c"))
        table["change_km2"] = glaciers["area_km2"] - glaciers["old_area_km2"]
        before = glaciers["old_area_km2"].sum() + tables["vanished"]["old_area_km2"].sum()
        change = f"{glaciers['area_km2'][~glaciers['is_new']].sum() - before:+z,.2f} km²"
        first.append(("Against old outlines", change, "on observed ground"))
        unseen = f"besides {len(tables['unobserved']):,} unobserved"
        first.append(("Vanished", f"{len(tables['vanished']):,}", unseen))
    layers.append(frame.layer("Outlines", glaciers["geometry"], "glaciers", "#0b3c66"))
    last = []
    if inputs.held_out_accuracy is not None:
        accuracy = f"{100 * inputs.held_out_accuracy:.1f} %"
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
        subtitle=inputs.date or "Undated",
        frame=frame,
        layers=layers,
        sort="Area km²",
        notes={
            "Map": inputs.file_names["map"],
            "Classes": describe_classes(survey.classes, inputs.labels),
            "DEM": inputs.file_names["DEM"],
            "Old outlines": inputs.file_names["outlines"],
            "Grid": f"{grid.shape[1]:,} × {grid.shape[0]:,} pixels of {grid.pixel_metres:.3g} m",
            "Minimum area": f"{inputs.min_area:g} km²",
            "Uncertainty": "Half a pixel along clean margins and one along debris; none along "
            "divides, cloud or the edge. Totals add them up. Misclassified ground is not included.",
        },
        models={"": inputs} if inputs.model else {},
    )


def _pictures(mapped: CoverRuns, inputs: InventoryInputs) -> list[Layer]:
    """The image or else shaded relief, the classes, and the confidence if there is one."""
    step = -(-max(mapped.grid.shape) // _SIDE)
    if inputs.image is None:
        relief = _shaded(_thinned(inputs.heights, step)[0], step * mapped.grid.pixel_metres)
        layers = [Layer("Relief", picture=_data_url(relief, "JPEG"))]
    else:
        image = float_bands(inputs.image, _shown_bands(inputs.image))
        bands = np.dstack([_stretched(band) for band in _thinned(image, step)])
        pixels = np.broadcast_to(bands, (*bands.shape[:2], 3))
        layers = [Layer("Image", picture=_data_url(pixels, "JPEG"))]
    rows, columns = (np.arange(0, length, step) for length in mapped.grid.shape)
    cover = mapped.cover[mapped.runs.index(position(mapped.grid.shape, rows[:, None], columns))]
    colors = np.zeros((len(Cover), 4), np.uint8)
    for value, (_, color, opacity) in _COVERS.items():
        colors[value] = *rgb(color), opacity
    key = {name: color for value, (name, color, _) in _COVERS.items() if value in mapped.cover}
    layers.append(Layer("Classes", key, picture=_data_url(colors[cover], "PNG")))
    if inputs.confidence is not None:
        values = np.nan_to_num(_thinned(inputs.confidence, step)[0], nan=1)
        ramps = np.transpose([rgb(color) for color in _DOUBT.values()])
        pixels = np.dstack([np.interp(values, list(_DOUBT), r).astype(np.uint8) for r in ramps])
        key = {f"{level:.0%}": color for level, color in _DOUBT.items()}
        layers.append(Layer("Confidence", key, picture=_data_url(pixels, "JPEG"), shown=False))
    return layers


def _shown_bands(scene: xr.DataArray) -> list[int]:
    """Red, green and blue if bands are so named; else the first three, or the first."""
    names = [str(name).lower() for name in scene["band"].values]
    if {"red", "green", "blue"} <= set(names):
        return [names.index(name) for name in ("red", "green", "blue")]
    bands = np.flatnonzero(~scene["derived"].values).tolist() or [0]
    return bands[:3] if len(bands) >= 3 else bands[:1]


def _thinned(array: da.Array, step: int) -> np.ndarray:
    out = np.empty((len(array), *(-(-length // step) for length in array.shape[1:])), np.float32)

    def thin(core: Window, _: Window, block: np.ndarray) -> tuple[Window, np.ndarray]:
        window = Window(*(-(-edge // step) for edge in core))
        return window, block[:, -core.top % step :: step, -core.left % step :: step].copy()

    def place(_: object, result: tuple[Window, np.ndarray]) -> None:
        out[result[0].slices] = result[1]

    stream(map_tiles(thin, [array], name="thin"), place, title="Report")
    return out


def _stretched(band: np.ndarray) -> np.ndarray:
    known = band[np.isfinite(band)]
    low, high = np.percentile(known, [1, 99]) if known.size else (0, 1)
    # A gamma, or else rock and debris are black beside snow.
    shares = ((band - low) / (high - low or 1)).clip(0, 1) ** 0.75
    return (255 * np.nan_to_num(shares, nan=0.9)).astype(np.uint8)


def _shaded(heights: np.ndarray, metres: float) -> np.ndarray:
    """Lit from the upper left, 45 degrees high."""
    down, across = (part[1:-1, 1:-1] for part in np.gradient(np.pad(heights, 1, "edge"), metres))
    light = (0.707 + 0.5 * (down + across)) / np.sqrt(1 + down**2 + across**2)
    return (70 + 180 * np.nan_to_num(light, nan=0.9).clip(0, 1)).astype(np.uint8)


def _data_url(pixels: np.ndarray, kind: str) -> str:
    file = io.BytesIO()
    Image.fromarray(np.ascontiguousarray(pixels)).save(file, kind, quality=85, compress_level=3)
    return f"data:image/{kind.lower()};base64,{base64.b64encode(file.getvalue()).decode()}"
