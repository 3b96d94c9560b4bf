"""The table of an inventory's products: terrain, hypsometry, debris, lakes and so on."""

from dataclasses import replace
from functools import partial
from types import SimpleNamespace

import numpy as np
import pandas as pd
from rasterio.crs import CRS

from rasterseg.glaciers.divides import CUT_FLAGS
from rasterseg.glaciers.inventory.survey import (
    InventoryProduct,
    Request,
    Statistics,
    Survey,
    Tables,
    showing,
)
from rasterseg.glaciers.roles import Cover
from rasterseg.raster.geodesy import lon_lat, pixel_steps
from rasterseg.report.page import Section, chart
from rasterseg.zonal.polygons import outlines_of, transformed
from rasterseg.zonal.statistics import (
    Extreme,
    Histogram,
    Mean,
    Median,
    Reductions,
    ZonePixels,
    zonal_statistics,
)

_BAND_METRES = 50
_MOST_BARS = 20
_BASE = -1000  # in metres, below all land
_STEPS = 10_000  # per degree of slope, and per unit of direction
_HEADINGS = {
    "zmin_m": ("Lowest m", 0),
    "zmed_m": ("Median m", 0),
    "zmax_m": ("Highest m", 0),
    "slope_deg": ("Slope °", 1),
    "aspect_deg": ("Aspect °", 0),
}
# An old glacier without ice has vanished only if nearly all of it was observed.
_SEEN_WHOLE = 0.95
_FIRST_COLUMNS = [
    "rgi_id",
    "glac_name",
    "glims_id",
    "o1region",
    "o2region",
    "src_date",
    "cenlon",
    "cenlat",
    "utm_zone",
    "area_km2",
    "area_err_km2",
    "primeclass",
    "conn_lvl",
    "surge_type",
    "term_type",
]
_ABSENT_COLUMNS = ["rgi_id", "glac_name", "area_km2", "old_area_km2", "observed_share", *CUT_FLAGS]
_LAKE_COLUMNS = ["lake_id", "rgi_id", "src_date", "cenlon", "cenlat", "area_km2", "area_err_km2"]


class Inventory(SimpleNamespace):
    """The tables of all products. Layers have shapely polygons in `crs` as their `geometry`."""

    glaciers: pd.DataFrame
    debris: pd.DataFrame
    lakes: pd.DataFrame
    vanished: pd.DataFrame
    unobserved: pd.DataFrame
    hypsometry: pd.DataFrame  # each glacier's share in the 50 m band around each column's height
    crs: CRS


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


def _measure_terrain(survey: Survey, statistics: Statistics) -> Tables:
    lowest = statistics["lowest"].dropna()
    east = statistics["east"]
    north = statistics["north"]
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


def _measure_hypsometry(survey: Survey, statistics: Statistics) -> Tables:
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


def _measure_debris(survey: Survey, _: object) -> Tables:
    mapped = survey.mapped
    glaciers = survey.glaciers
    covered = mapped.runs.holding(np.where(mapped.cover == Cover.DEBRIS, survey.zone, 0))
    shapes = transformed(outlines_of(covered, len(glaciers)), mapped.grid.transform)
    debris = glaciers[["rgi_id", "debris_km2"]].assign(geometry=shapes)
    columns = glaciers[["debris_km2", "debris_share"]]
    return {"glaciers": columns, "debris": debris[debris["debris_km2"] > 0]}


def _debris_section(survey: Survey, tables: Tables) -> Section:
    if not survey.classes.debris:
        return Section()
    area = f"{tables['glaciers']['debris_km2'].sum():,.2f} km²"
    return Section([("Debris cover", area, "part of the area")], {"debris_share": ("Debris", 2)})


def _measure_lakes(survey: Survey, statistics: Statistics) -> Tables:
    """A lake's glacier is the one with which it shares most of its shore."""
    lakes = survey.lakes
    zone = survey.zone
    is_lake = survey.mapped.cover == Cover.LAKE
    glacier = survey.mapped.runs.main_neighbours(
        np.where(is_lake, zone, 0), np.where(is_lake, 0, zone)
    )
    ids = np.append("", survey.glaciers["rgi_id"].to_numpy(object))
    lakes = lakes.join(statistics["zmed_m"].rename("zmed_m")).assign(
        lake_id=[f"LAKE-{number:05}" for number in range(1, len(lakes) + 1)],
        rgi_id=ids[glacier[lakes.index + 1]],
    )
    columns = [*_LAKE_COLUMNS, "zmed_m", *CUT_FLAGS, "geometry"]
    return {"lakes": lakes[columns].reset_index(drop=True)}


def _lakes_section(survey: Survey, tables: Tables) -> Section:
    if not survey.classes.lake:
        return Section()
    areas = tables["lakes"]["area_km2"]
    return Section([("Lakes", f"{len(areas):,}", f"{areas.sum():,.2f} km²")])


def _measure_coverage(survey: Survey, _: object) -> Tables:
    """How much of each glacier the map shows, and the old glaciers that it does not."""
    columns = survey.glaciers[["observed_share", *CUT_FLAGS, "old_area_km2", "is_new", "parts"]]
    absent = survey.absent[[*_ABSENT_COLUMNS, "geometry"]]
    gone = absent["observed_share"] >= _SEEN_WHOLE
    return {"glaciers": columns, "vanished": absent[gone], "unobserved": absent[~gone]}


def _request_confidence(survey: Survey) -> Request:
    if survey.inputs.confidence is None:
        return {}, {}
    mean = Mean(lambda pixels: pixels.read("confidence"), 10_000)
    return {"confidence": survey.inputs.confidence}, {"confidence": mean}


def _measure_confidence(_: Survey, statistics: Statistics) -> Tables:
    if "confidence" not in statistics:
        return {}
    return {"glaciers": statistics["confidence"].round(4).to_frame("confidence")}


# Columns, layers and the report's sections come in this order.
PRODUCTS = (
    InventoryProduct("terrain", _request_terrain, _measure_terrain, section=showing(**_HEADINGS)),
    InventoryProduct(
        "hypsometry",
        lambda survey: ({"dem": survey.inputs.heights}, {"bands": Histogram(_band)}),
        _measure_hypsometry,
        {"hypsometry.csv": _thousandths},
        _hypsometry_section,
    ),
    InventoryProduct("debris", measure=_measure_debris, section=_debris_section),
    InventoryProduct("lakes", measure=_measure_lakes, section=_lakes_section),
    InventoryProduct(
        "coverage", measure=_measure_coverage, section=showing(observed_share=("Observed", 2))
    ),
    InventoryProduct(
        "confidence",
        _request_confidence,
        _measure_confidence,
        section=showing(confidence=("Confidence", 2)),
    ),
)
CSV_FILES = {name: table for product in PRODUCTS for name, table in product.files.items()}


def measure_products(survey: Survey) -> Tables:
    """The tables of all products, after that of the glaciers."""
    rasters: dict = {}
    reductions: dict = {}
    for product in PRODUCTS:
        more_rasters, more_reductions = product.request(survey)
        rasters |= more_rasters
        reductions |= more_reductions
    zones = replace(survey.mapped.runs, values=survey.zone)
    areas = survey.mapped.pixel_km2
    statistics = zonal_statistics(zones, areas, rasters, reductions, title="Elevations")
    glaciers = survey.glaciers[_FIRST_COLUMNS]
    tables: Tables = {}
    for product in PRODUCTS:
        tables |= product.measure(survey, statistics)
        if "glaciers" in tables:
            glaciers = glaciers.join(tables.pop("glaciers"))
    return {"glaciers": glaciers.join(survey.glaciers["geometry"]), **tables}
