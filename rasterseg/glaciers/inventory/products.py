"""The table of an inventory's products, and the small ones among them."""

from collections import ChainMap
from collections.abc import Mapping
from dataclasses import replace
from types import SimpleNamespace
from typing import Any

import numpy as np
import pandas as pd
from rasterio.crs import CRS

from rasterseg.glaciers.divides import CUT_FLAGS
from rasterseg.glaciers.inventory.survey import Product, Request, Survey, Tables, showing
from rasterseg.glaciers.inventory.terrain import HYPSOMETRY, TERRAIN
from rasterseg.glaciers.roles import Cover
from rasterseg.report.page import Section
from rasterseg.zonal.polygons import outlines_of, transformed
from rasterseg.zonal.statistics import Mean, zonal_statistics

# An old glacier without ice has vanished only if nearly all of it was observed.
_SEEN_WHOLE = 0.95
_FIRST_COLUMNS = [
    *("rgi_id", "glac_name", "glims_id", "o1region", "o2region", "src_date"),
    *("cenlon", "cenlat", "utm_zone", "area_km2", "area_err_km2"),
    *("primeclass", "conn_lvl", "surge_type", "term_type"),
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


def _measure_debris(survey: Survey, _: object) -> Tables:
    mapped, glaciers = survey.mapped, survey.glaciers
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


def _measure_lakes(survey: Survey, statistics: Mapping[str, Any]) -> Tables:
    """A lake's glacier is the one with which it shares most of its shore."""
    lakes, zone, is_lake = survey.lakes, survey.zone, survey.mapped.cover == Cover.LAKE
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


def _measure_confidence(_: Survey, statistics: Mapping[str, Any]) -> Tables:
    if "confidence" not in statistics:
        return {}
    return {"glaciers": statistics["confidence"].round(4).to_frame("confidence")}


_CONFIDENCE = showing(confidence=("Confidence", 2))
# Columns, layers and the report's sections come in this order.
PRODUCTS = (
    TERRAIN,
    HYPSOMETRY,
    Product("debris", measure=_measure_debris, section=_debris_section),
    Product("lakes", measure=_measure_lakes, section=_lakes_section),
    Product("coverage", measure=_measure_coverage, section=showing(observed_share=("Observed", 2))),
    Product("confidence", _request_confidence, _measure_confidence, section=_CONFIDENCE),
)
CSV_FILES = {name: table for product in PRODUCTS for name, table in product.files.items()}


def measure_products(survey: Survey) -> Tables:
    """The tables of all products, after that of the glaciers."""
    requests = [product.request(survey) for product in PRODUCTS]
    rasters, reductions = (ChainMap(*parts) for parts in zip(*requests, strict=True))
    zones, areas = replace(survey.mapped.runs, values=survey.zone), survey.mapped.pixel_km2
    statistics = zonal_statistics(zones, areas, rasters, reductions, title="Elevations")
    glaciers = survey.glaciers[_FIRST_COLUMNS]
    tables: Tables = {}
    for product in PRODUCTS:
        tables |= product.measure(survey, statistics)
        if "glaciers" in tables:
            glaciers = glaciers.join(tables.pop("glaciers"))
    return {"glaciers": glaciers.join(survey.glaciers["geometry"]), **tables}
