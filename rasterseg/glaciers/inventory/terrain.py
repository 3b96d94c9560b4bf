"""The products of a DEM: RGI's elevations, slope and aspect, and its hypsometry."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from rasterseg.glaciers.inventory.survey import Product, Request, Survey, Tables, showing
from rasterseg.raster.geodesy import lon_lat, pixel_steps
from rasterseg.report.page import Section, chart
from rasterseg.zonal.statistics import Extreme, Histogram, Mean, Median, Reductions, ZonePixels

_BAND_METRES, _MOST_BARS = 50, 20
_BASE = -1000  # in metres, below all land
_STEPS = 10_000  # per degree of slope, and per unit of direction
_HEADINGS = {
    "zmin_m": ("Lowest m", 0),
    "zmed_m": ("Median m", 0),
    "zmax_m": ("Highest m", 0),
    "slope_deg": ("Slope °", 1),
    "aspect_deg": ("Aspect °", 0),
}


def _height(pixels: ZonePixels) -> np.ndarray:
    return pixels.read("dem")


def _centimetres(pixels: ZonePixels) -> np.ndarray:
    return np.rint((pixels.get(_height).astype(float) - _BASE) * 100)


def _request_terrain(survey: Survey) -> Request:
    # Of each zone: (columns, rows) by (east, north).
    per_metre = np.linalg.inv(pixel_steps(survey.inputs.grid, *survey.centres)).astype(np.float32)

    def gradient(pixels: ZonePixels) -> tuple[np.ndarray, ...]:
        """The rise per metre to the east, to true north, and uphill. It is NaN beside a void."""
        across = (pixels.read("dem", 0, 1) - pixels.read("dem", 0, -1)) / 2
        down = (pixels.read("dem", 1, 0) - pixels.read("dem", -1, 0)) / 2
        east, north = (
            across * columns[pixels.zone] + down * rows[pixels.zone]
            for columns, rows in per_metre.T
        )
        return east, north, np.sqrt(east**2 + north**2)

    def degrees(pixels: ZonePixels) -> np.ndarray:
        return np.degrees(np.arctan(pixels.get(gradient)[2].astype(float)))

    def downhill(axis: int, pixels: ZonePixels) -> np.ndarray:
        return -pixels.get(gradient)[axis] / np.maximum(pixels.get(gradient)[2], 1e-9)

    reductions: Reductions = {
        "lowest": Extreme(_centimetres, np.minimum),
        "highest": Extreme(_height, np.maximum),
        "zmed_m": Median(lambda pixels: np.floor(pixels.get(_centimetres) / 100 + 0.5) + _BASE),
        "mean": Mean(_centimetres),
        "dem_share": Mean(lambda pixels: np.isfinite(pixels.get(_height))),
        "slope": Mean(degrees, _STEPS),
        "east": Mean(partial(downhill, 0), _STEPS),
        "north": Mean(partial(downhill, 1), _STEPS),
    }
    return {"dem": survey.inputs.heights}, reductions


def _measure_terrain(survey: Survey, statistics: Mapping[str, Any]) -> Tables:
    lowest, east, north = statistics["lowest"].dropna(), statistics["east"], statistics["north"]
    terminus = survey.mapped.runs.locate(lowest["position"].to_numpy(np.int64))
    longitudes, latitudes = lon_lat(survey.inputs.grid, *np.add(terminus, 0.5))
    aspect = np.degrees(np.arctan2(east, north)).round(1) % 360
    aspect = aspect.where((east != 0) | (north != 0))
    columns = {
        "termlon": pd.Series(longitudes.round(6), lowest.index),
        "termlat": pd.Series(latitudes.round(6), lowest.index),
        "zmin_m": (lowest["value"] / 100 + _BASE).round(1),
        "zmax_m": statistics["highest"]["value"].round(1),
        "zmed_m": statistics["zmed_m"],
        "zmean_m": (statistics["mean"] / 100 + _BASE).round(1),
        "slope_deg": statistics["slope"].round(2),
        "aspect_deg": aspect,
        "aspect_sec": ((aspect + 22.5) % 360 // 45 + 1).fillna(9).astype(int),
        "dem_source": survey.inputs.file_names["DEM"],
        "dem_share": statistics["dem_share"].round(4),
    }
    return {"glaciers": pd.DataFrame(columns, aspect.index)}


def _band(pixels: ZonePixels) -> np.ndarray:
    return np.floor(pixels.get(_centimetres) / (100 * _BAND_METRES))


def _measure_hypsometry(survey: Survey, statistics: Mapping[str, Any]) -> Tables:
    weights = statistics["bands"].iloc[: len(survey.glaciers)].dropna(axis=1, how="all")
    bands = np.arange(min(weights, default=0), max(weights, default=-1) + 1)
    weights = weights.reindex(columns=bands).fillna(0)
    weights.columns = bands * _BAND_METRES + _BASE + _BAND_METRES // 2
    return {"hypsometry": weights.div(weights.sum(axis=1), axis=0)}


def _thousandths(tables: Tables) -> pd.DataFrame:
    """RGI's hypsometry: integers that add up to 1000, by largest remainder. Empty without a DEM."""
    shares = tables["hypsometry"]
    exact = 1000 * shares.to_numpy()
    whole = np.floor(exact)
    rank = np.argsort(np.argsort(whole - exact, axis=1, kind="stable"), axis=1)
    whole += rank < (1000 - whole.sum(axis=1, keepdims=True))
    counts = pd.DataFrame(whole, shares.index, shares.columns).astype("Int16")
    return tables["glaciers"][["rgi_id", "area_km2"]].join(counts)


def _hypsometry_section(_: Survey, tables: Tables) -> Section:
    glaciers = tables["glaciers"]
    with_heights = glaciers["area_km2"] * glaciers["dem_share"]
    areas = tables["hypsometry"].mul(with_heights, axis=0).sum()
    height = _BAND_METRES * max(1, -(-len(areas) // _MOST_BARS))
    areas = areas.groupby(pd.Index(areas.index // height * height)).sum().iloc[::-1]
    note = f"km² in each band of {height} m, from the height shown"
    if (voids := glaciers["area_km2"].sum() - with_heights.sum()) >= 0.01:
        note += f"; the DEM lacks {voids:,.2f} km²"
    return Section(charts=[chart("Hypsometry", note, areas.rename(lambda low: f"{low:,} m"))])


TERRAIN = Product("terrain", _request_terrain, _measure_terrain, section=showing(**_HEADINGS))
HYPSOMETRY = Product(
    "hypsometry",
    lambda survey: ({"dem": survey.inputs.heights}, {"bands": Histogram(_band)}),
    _measure_hypsometry,
    {"hypsometry.csv": _thousandths},
    _hypsometry_section,
)
