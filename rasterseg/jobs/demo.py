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
from rasterseg.api.write import write
from rasterseg.errors import InputError
from rasterseg.io.transaction import atomic_file, check_targets
from rasterseg.jobs.demo_scene import BANDS, CLASSES, PIXEL, Synthetic, glacier_scene
from rasterseg.jobs.job import Job, Targets, run_task
from rasterseg.labels.maps import open_map
from rasterseg.raster.grid import Grid
from rasterseg.raster.legend import Legend, MapClass
from rasterseg.raster.palette import rgb, with_colors
from rasterseg.scenes.arrays import legend_attributes, on_grid
from rasterseg.scenes.open import open_scene

_RASTERS = ("image", "dem", "training", "truth", "labels", "probabilities", "shading")
_PANEL, _GAP, _TITLE = 480, 10, 30


class Demo(NamedTuple):
    accuracy: float  # on the pixels that did not train
    pixelwise_accuracy: float
    picture: Path


def run_demo(folder: Path, overwrite: bool = False) -> Demo:
    """Write the scene's files to `folder`, and map it as `rasterseg segment` would."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(folder, f"cannot be made a folder: {error.strerror}") from None
    paths = {name: str(folder / f"{name}.tif") for name in _RASTERS}
    model_path, picture = str(folder / "model.json"), folder / "demo.png"
    check_targets(paths.values(), overwrite=overwrite, others=[model_path, picture])

    made = glacier_scene()
    legend = with_colors(tuple(MapClass(value, name) for value, name in enumerate(CLASSES, 1)))
    grid = Grid(
        made.truth.shape, Affine(PIXEL, 0, 480_000, 0, -PIXEL, 3_100_000), CRS.from_epsg(32645)
    )

    def classes(values: np.ndarray) -> xr.DataArray:
        return on_grid(values, grid, nodata=0).assign_attrs(legend_attributes(legend))

    inputs = {
        "image": on_grid(made.image, grid, band=list(BANDS)),
        "dem": on_grid(made.elevation, grid),
        "training": classes(made.strokes),
        "truth": classes(made.truth),
    }
    write({paths[name]: raster for name, raster in inputs.items()}, overwrite=overwrite)
    task = Job([paths["image"]], paths["training"], scene={"dem": paths["dem"]})
    outputs = {name: paths[name] for name in _RASTERS if name not in inputs}
    model = run_task(task, Targets(outputs, model_path, overwrite))

    scene = open_scene(paths["image"], dem=paths["dem"])
    maps = [
        segment(scene, model, outputs=["labels"], method="none").labels,
        open_map(paths["labels"]),
    ]
    held_out = classes(np.where(made.strokes, 0, made.truth))
    alone, together = (evaluate(labels, held_out).accuracy or 0.0 for labels in maps)
    titles = f"Pixel by pixel: {100 * alone:.1f} %", f"rasterseg: {100 * together:.1f} %"
    drawn = _picture(
        made, legend, dict(zip(titles, (labels.values for labels in maps), strict=True))
    )
    with atomic_file(picture, overwrite=overwrite) as temporary:
        drawn.save(temporary)
    return Demo(together, alone, picture)


def _picture(made: Synthetic, legend: Legend, maps: dict[str, np.ndarray]) -> Image.Image:
    colours = np.array([(0, 0, 0), *(rgb(entry.color or "") for entry in legend)], np.uint8)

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
    for index, entry in enumerate(legend):
        left, top = _GAP + 120 * index, 2 * cell[1] + _GAP
        pen.rectangle((left, top, left + 20, top + 20), entry.color, "gray")
        pen.text((left + 28, top), entry.name, "black", font)
    return sheet
