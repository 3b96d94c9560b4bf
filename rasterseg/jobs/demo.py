"""The demo: from the files of a synthetic scene to a map and a picture."""

from pathlib import Path

import numpy as np
import xarray as xr
from PIL import Image, ImageDraw, ImageFont

from rasterseg.accuracy.compare import evaluate
from rasterseg.api.segment import segment
from rasterseg.api.write import stage_rasters
from rasterseg.io.transaction import atomic_file, check_targets, transaction
from rasterseg.jobs.demo_scene import BANDS, CLASSES, GRID, Synthetic, glacier_scene
from rasterseg.jobs.job import Job
from rasterseg.jobs.plan import run_plan
from rasterseg.jobs.segmentation import Segmentation
from rasterseg.labels.maps import open_map
from rasterseg.raster.legend import MapClass, rgb, with_colors
from rasterseg.scenes.arrays import legend_attributes, on_grid

_PICTURE = "demo.png"
_LEGEND = with_colors(tuple(MapClass(value, name) for value, name in enumerate(CLASSES, 1)))
_PANEL = 480
_GAP = 10
_TITLE = 30


def demo_plan(made: Synthetic, folder: Path, overwrite: bool, inputs_folder: Path) -> Segmentation:
    """Write the scene's files, and plan to map it as `rasterseg segment` would."""
    outputs = {name: folder / f"{name}.tif" for name in ("labels", "probabilities", "shading")}
    outputs["model"] = folder / "model.json"
    inputs = {
        "image": on_grid(made.image, GRID, band=list(BANDS)),
        "dem": on_grid(made.elevation, GRID),
        "training": _class_raster(made.strokes),
        "truth": _class_raster(made.truth),
    }
    files = [*outputs.values(), *(folder / f"{name}.tif" for name in inputs), folder / _PICTURE]
    check_targets(files, overwrite=overwrite, folder=folder)
    paths = {name: inputs_folder / f"{name}.tif" for name in inputs}
    with transaction(paths, overwrite=overwrite, folder=inputs_folder) as staged:
        stage_rasters(inputs, staged)
    plan = Segmentation(Job.of(paths["image"], labels=paths["training"], dem=paths["dem"]), outputs)
    plan.folder = folder
    return plan


def run_demo(folder: Path, overwrite: bool = False) -> str:
    """Map the scene, draw the map, and say how good it is."""
    made = glacier_scene()
    plan = demo_plan(made, folder, overwrite, folder)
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
    scores = f"{100 * together:.1f} % (pixel by pixel: {100 * alone:.1f} %)"
    return f"Accuracy on the pixels that did not train: {scores}\nPicture: {folder / _PICTURE}"


def _class_raster(values: np.ndarray) -> xr.DataArray:
    return on_grid(values, GRID, nodata=0).assign_attrs(legend_attributes(_LEGEND))


def _picture(made: Synthetic, maps: dict[str, np.ndarray]) -> Image.Image:
    colours = np.array([(0, 0, 0), *(rgb(entry.color or "") for entry in _LEGEND)], np.uint8)

    def stretched(bands: np.ndarray) -> np.ndarray:
        low, high = np.quantile(bands, [0.003, 0.997])
        shares = np.clip((np.moveaxis(bands, 0, -1) - low) / (high - low), 0, 1)
        return (255 * shares**0.8).astype("u1")

    heights = stretched(made.elevation[None]) // 2
    strokes = np.where(made.strokes[..., None], colours[made.strokes], heights)
    panels = {
        "Near infrared, red, green": stretched(made.image[[2, 1, 0]]),
        "Thermal": stretched(made.image[[3, 3, 3]]),
        "Training strokes on the DEM": strokes,
        **{title: colours[labels] for title, labels in maps.items()},
        "Truth": colours[made.truth],
    }
    cell = _PANEL + _GAP, _PANEL + _TITLE
    sheet = Image.new("RGB", (3 * cell[0] + _GAP, 2 * cell[1] + _TITLE + _GAP), "white")
    pen = ImageDraw.Draw(sheet)
    font = ImageFont.load_default(18)
    for index, (title, pixels) in enumerate(panels.items()):
        left = _GAP + index % 3 * cell[0]
        top = index // 3 * cell[1]
        pen.text((left, top + 6), title, "black", font)
        panel = Image.fromarray(pixels).resize((_PANEL, _PANEL), Image.Resampling.BOX)
        sheet.paste(panel, (left, top + _TITLE))
    for index, entry in enumerate(_LEGEND):
        left = _GAP + 120 * index
        top = 2 * cell[1] + _GAP
        pen.rectangle((left, top, left + 20, top + 20), entry.color, "gray")
        pen.text((left + 28, top), entry.name, "black", font)
    return sheet
