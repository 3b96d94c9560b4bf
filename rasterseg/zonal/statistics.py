"""Statistics of numbered zones, all gathered in one pass over some rasters.

A quantity is a function that gives a number, or NaN, for each of a tile's pixels. A reduction
makes one row per zone of it. Sums are of integers, so that no result depends on the chunks.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import dask.array as da
import numpy as np
import pandas as pd

from rasterseg.chunked.execute import stream
from rasterseg.chunked.halo import map_tiles
from rasterseg.raster.window import Window
from rasterseg.zonal.run_length import Runs, position

type Columns = tuple[np.ndarray, ...]  # of one length; the first holds the zones
_MEAN_WEIGHT = 256  # of a pixel of its zone's mean area


class ZonePixels:
    """The pixels of a tile that lie in any zone, row by row. Here zones count from 0."""

    def __init__(self, zones: np.ndarray, padded: Mapping[str, np.ndarray]) -> None:
        self._inside = zones > 0
        self._padded = padded
        self._known: dict[Callable, Any] = {}
        self.zone = zones[self._inside] - 1

    def read(self, raster: str, down: int = 0, across: int = 0) -> np.ndarray:
        """A raster at the pixels, or one step away from them. It is NaN beyond its edge."""
        height, width = self._inside.shape
        return self._padded[raster][1 + down :, 1 + across :][:height, :width][self._inside]

    def get(self, quantity: Callable[[ZonePixels], Any]) -> Any:
        """A quantity, computed once however many others use it."""
        if quantity not in self._known:
            self._known[quantity] = quantity(self)
        return self._known[quantity]


@dataclass(frozen=True)
class Histogram:
    """The weight of each value of a whole-numbered quantity: a column per value, NaN if absent.

    Every reduction has these three steps. `merge` gives the same for rows in any order or groups.
    """

    quantity: Callable[[ZonePixels], np.ndarray]

    def start(self, zone: Any, value: Any, weight: Any, _position: Any) -> Columns:
        return zone, value.astype(np.int64), weight

    def merge(self, zone: Any, value: Any, weight: Any) -> Columns:
        low = value.min(initial=0)
        span = value.max(initial=0) - low + 1
        keys, weight = _grouped(np.add, zone * span + value - low, weight)
        return keys // span, keys % span + low, weight

    def finish(self, zone: Any, value: Any, weight: Any) -> Any:
        return pd.Series(weight, [zone, value], float).unstack()


class Median(Histogram):
    """The lowest whole number that has half of the zone's weight at or below it."""

    def finish(self, zone: Any, value: Any, weight: Any) -> Any:
        zones, totals = _grouped(np.add, zone, weight)
        halfway = np.cumsum(totals) - totals / 2
        return pd.Series(value[np.searchsorted(np.cumsum(weight), halfway)], zones, float)


@dataclass(frozen=True)
class Mean:
    """The weighted mean of a quantity, once that is rounded to `steps` per unit."""

    quantity: Callable[[ZonePixels], np.ndarray]
    steps: int = 1

    def start(self, zone: Any, value: Any, weight: Any, _position: Any) -> Columns:
        return zone, weight * np.rint(value * float(self.steps)).astype(np.int64), weight

    def merge(self, zone: Any, total: Any, weight: Any) -> Columns:
        return _grouped(np.add, zone, total, weight)

    def finish(self, zone: Any, total: Any, weight: Any) -> Any:
        return pd.Series(total, zone) / weight / self.steps


@dataclass(frozen=True)
class Extreme:
    """The `value` that np.minimum or np.maximum picks, and the first `position` that has it."""

    quantity: Callable[[ZonePixels], np.ndarray]
    pick: np.ufunc

    def start(self, zone: Any, value: Any, _weight: Any, position: Any) -> Columns:
        return zone, value, position

    def merge(self, zone: Any, value: Any, position: Any) -> Columns:
        zones, picked = _grouped(self.pick, zone, value)
        by_zone = np.empty(zones.max(initial=0) + 1, value.dtype)
        by_zone[zones] = picked
        there = value == by_zone[zone]
        return zones, picked, _grouped(np.minimum, zone[there], position[there])[1]

    def finish(self, zone: Any, value: Any, position: Any) -> Any:
        return pd.DataFrame({"value": value, "position": position}, zone, dtype=float)


type Reductions = Mapping[str, Histogram | Mean | Extreme]


def zonal_statistics(
    zones: Runs,
    pixel_areas: np.ndarray,
    rasters: Mapping[str, da.Array],
    reductions: Reductions,
    *,
    title: str,
) -> dict[str, Any]:
    """A Series or DataFrame for each reduction, whose row i is zone i + 1. Zone 0 is left out.

    Each pixel is weighted by its area, which is given for each run. `rasters` are (1, y, x)
    floats. A zone in which a quantity is nowhere finite gets NaN.
    """
    zone = zones.values
    inside = zones.values > 0
    sizes = np.bincount(zone, zones.lengths)
    mean_areas = np.bincount(zone, pixel_areas * zones.lengths) / sizes.clip(1)
    relative = np.divide(pixel_areas, mean_areas[zone], np.zeros(len(zone)), where=inside)
    chunks = next(iter(rasters.values())).chunks[1:]
    arrays = [
        zones.holding(values.astype(np.int32)).raster(chunks)
        for values in (zone, np.rint(_MEAN_WEIGHT * relative))
    ]
    reduce = partial(_reduce_tile, zones.shape, sizes[1:], list(rasters), reductions)
    tiles: list[dict] = []
    tiled = map_tiles(reduce, [*arrays, *rasters.values()], 1, name="zonal")
    stream(tiled, lambda _, result: tiles.append(result), title=title)
    results = {}
    for name, reduction in reductions.items():
        parts = [tile[name] for tile in tiles if tile]
        none = reduction.start(*np.empty((4, 0), np.int64))
        rest = map(np.concatenate, zip(none, *(rows for _, rows in parts), strict=True))
        tables = [reduction.finish(*reduction.merge(*rest)), *(table for table, _ in parts)]
        results[name] = pd.concat(tables, sort=True).reindex(range(len(sizes) - 1))
    return results


def _reduce_tile(
    shape: tuple[int, int],
    sizes: np.ndarray,
    names: list[str],
    reductions: Reductions,
    core: Window,
    tile: Window,
    *blocks: np.ndarray,
) -> dict[str, tuple[Any, Columns]]:
    """For each reduction, the results of zones that lie wholly in the tile, and the other rows."""
    zones, weights = (block[core.within(tile)] for block in blocks[:2])
    if not (inside := zones > 0).any():
        return {}
    padded = np.full((len(names), *core.grown(1).shape), np.nan, np.float32)
    padded[tile.within(core.grown(1))] = np.concatenate(blocks[2:])
    pixels = ZonePixels(zones, dict(zip(names, padded, strict=True)))
    weights = weights[inside].astype(np.int64)
    positions = position(shape, *np.ogrid[core.slices[1:]])[inside]
    # Finishing early keeps the histograms of all the other zones out of memory.
    complete = np.bincount(pixels.zone, minlength=len(sizes)) == sizes
    results = {}
    for name, reduction in reductions.items():
        rows: Columns = pixels.zone, pixels.get(reduction.quantity), weights, positions
        if not (known := np.isfinite(rows[1])).all():
            rows = _chosen(rows, known)
        rows = reduction.merge(*reduction.start(*rows))
        done = complete[rows[0]]
        results[name] = reduction.finish(*_chosen(rows, done)), _chosen(rows, ~done)
    return results


def _chosen(columns: Columns, index: np.ndarray) -> Columns:
    return tuple(column[index] for column in columns)


def _grouped(ufunc: np.ufunc, *columns: np.ndarray) -> Columns:
    """The distinct keys of the first column in order, and the other columns reduced by key."""

    def along_runs(keys: np.ndarray, *others: np.ndarray) -> Columns:
        firsts = np.flatnonzero(np.append(len(keys) > 0, keys[1:] != keys[:-1]))
        return keys[firsts], *(ufunc.reduceat(column, firsts) for column in others)

    # Neighbouring pixels often share a key, so this leaves far less to sort.
    columns = along_runs(*columns)
    return along_runs(*_chosen(columns, np.argsort(columns[0])))
