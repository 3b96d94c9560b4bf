"""The demo: a synthetic glacier scene, from files to a map and a picture."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import xarray as xr
from affine import Affine
from PIL import Image, ImageDraw, ImageFont
from rasterio.crs import CRS

from rasterseg.accuracy.compare import evaluate
from rasterseg.api.segment import segment
from rasterseg.api.write import stage_rasters
from rasterseg.io.transaction import atomic_file, check_targets, transaction
from rasterseg.jobs.demo_scene import BANDS, CLASSES, PIXEL, Synthetic, glacier_scene
from rasterseg.jobs.job import Job
from rasterseg.jobs.plan import run_plan
from rasterseg.jobs.segmentation import Segmentation
from rasterseg.labels.maps import open_map
from rasterseg.raster.grid import Grid
from rasterseg.raster.legend import MapClass, rgb, with_colors
from rasterseg.scenes.arrays import legend_attributes, on_grid

_INPUTS, _PICTURE = ("image", "dem", "training", "truth"), "demo.png"
_LEGEND = with_colors(tuple(MapClass(value, name) for value, name in enumerate(CLASSES, 1)))
_PANEL, _GAP, _TITLE = 480, 10, 30


class Demo(NamedTuple):
    accuracy: float  # on the pixels that did not train
    pixelwise_accuracy: float
    picture: Path


def demo_plan(folder: Path, overwrite: bool = False) -> Segmentation:
    """Write the scene's files to `folder`, and plan to map it as `rasterseg segment` would."""
    paths = {name: folder / f"{name}.tif" for name in _INPUTS}
    outputs = {name: folder / f"{name}.tif" for name in ("labels", "probabilities", "shading")}
    outputs["model"] = folder / "model.json"
    check_targets([*outputs.values(), folder / _PICTURE], overwrite=overwrite, folder=folder)
    made = glacier_scene()
    inputs = {
        "image": on_grid(made.image, _grid(made.truth), band=list(BANDS)),
        "dem": on_grid(made.elevation, _grid(made.truth)),
        "training": _class_raster(made.strokes),
        "truth": _class_raster(made.truth),
    }
    with transaction(paths, overwrite=overwrite, folder=folder) as staged:
        stage_rasters(inputs, staged)
    return Segmentation(Job.of(paths["image"], labels=paths["training"], dem=paths["dem"]), outputs)


def run_demo(folder: Path, overwrite: bool = False) -> Demo:
    """Map the scene, score the map, and draw it."""
    plan, made = demo_plan(folder, overwrite), glacier_scene()
    model = run_plan(plan, overwrite)
    maps = [
        segment(plan.scene, model, outputs=["labels"], method="none").labels,
        open_map(plan.outputs["labels"]),
    ]
    held_out = _class_raster(np.where(made.strokes, 0, made.truth))
    alone, together = (evaluate(labels, held_out).accuracy or 0.0 for labels in maps)
    titles = f"Pixel by pixel: {100 * alone:.1f} %", f"rasterseg: {100 * together:.1f} %"
    drawn = _picture(made, dict(zip(titles, (labels.values for labels in maps), strict=True)))
    with atomic_file(folder / _PICTURE, overwrite=overwrite) as temporary:
        drawn.save(temporary)
    return Demo(together, alone, folder / _PICTURE)


def _grid(values: np.ndarray) -> Grid:
    return Grid(values.shape, Affine(PIXEL, 0, 480_000, 0, -PIXEL, 3_100_000), CRS.from_epsg(32645))


def _class_raster(values: np.ndarray) -> xr.DataArray:
    return on_grid(values, _grid(values), nodata=0).assign_attrs(legend_attributes(_LEGEND))


def _picture(made: Synthetic, maps: dict[str, np.ndarray]) -> Image.Image:
    colours = np.array([(0, 0, 0), *(rgb(entry.color or "") for entry in _LEGEND)], np.uint8)

    def stretched(bands: np.ndarray) -> np.ndarray:
        low, high = np.quantile(bands, [0.003, 0.997])
        return (
            255 * np.clip((np.moveaxis(bands, 0, -1) - low) / (high - low), 0, 1) ** 0.8
        ).astype("u1")

    visible = stretched(made.image[[2, 1, 0]])
    strokes = np.where(
        made.strokes[..., None], colours[made.strokes], stretched(made.elevation[None]) // 2
    )
    panels = {
        "Near infrared, red, green": visible,
        "Thermal": stretched(made.image[[3, 3, 3]]),
        "Training strokes on the DEM": strokes,
        **{title: colours[labels] for title, labels in maps.items()},
        "Truth": colours[made.truth],
    }
    cell = _PANEL + _GAP, _PANEL + _TITLE
    sheet = Image.new("RGB", (3 * cell[0] + _GAP, 2 * cell[1] + _TITLE + _GAP), "white")
    pen, font = ImageDraw.Draw(sheet), ImageFont.load_default(18)
    for index, (title, pixels) in enumerate(panels.items()):
        left, top = _GAP + index % 3 * cell[0], index // 3 * cell[1]
        pen.text((left, top + 6), title, "black", font)
        panel = Image.fromarray(pixels).resize((_PANEL, _PANEL), Image.Resampling.BOX)
        sheet.paste(panel, (left, top + _TITLE))
    for index, entry in enumerate(_LEGEND):
        left, top = _GAP + 120 * index, 2 * cell[1] + _GAP
        pen.rectangle((left, top, left + 20, top + 20), entry.color, "gray")
        pen.text((left + 28, top), entry.name, "black", font)
    return sheet
