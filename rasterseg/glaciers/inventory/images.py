"""The pictures under a report's outlines, thinned tile by tile to the size of a screen."""

import base64
import io
from functools import partial

import dask.array as da
import numpy as np
import xarray as xr
from PIL import Image

from rasterseg.chunked.execute import stream
from rasterseg.chunked.halo import map_tiles
from rasterseg.glaciers.divides import CoverRuns
from rasterseg.glaciers.inventory.inputs import InventoryInputs, float_bands
from rasterseg.glaciers.roles import Cover
from rasterseg.raster.legend import rgb
from rasterseg.raster.window import Window
from rasterseg.report.page import Layer
from rasterseg.zonal.run_length import position

_SIDE = 1600
_COVERS = {
    Cover.ICE: ("Glacier", "#5cc2f0", 110),
    Cover.DEBRIS: ("Debris cover", "#c9772f", 170),
    Cover.LAKE: ("Lake", "#1746c9", 220),
    Cover.UNOBSERVED: ("Unobserved", "#b9a3d6", 220),
}
_DOUBT = {0.5: "#b3124d", 0.75: "#f6a83c", 1.0: "#f7f7f2"}


def map_layers(mapped: CoverRuns, inputs: InventoryInputs) -> list[Layer]:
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

    def place(_: object, result: tuple[int, int, np.ndarray]) -> None:
        top, left, part = result
        out[:, top : top + part.shape[1], left : left + part.shape[2]] = part

    stream(map_tiles(partial(_thin, step), [array], name="thin"), place, title="Report")
    return out


def _thin(step: int, core: Window, _: Window, block: np.ndarray) -> tuple[int, int, np.ndarray]:
    part = block[:, -core.top % step :: step, -core.left % step :: step].copy()
    return -(-core.top // step), -(-core.left // step), part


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
