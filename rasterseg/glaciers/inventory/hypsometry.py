"""Elevations, slope, aspect and hypsometry of numbered zones, from one pass over a DEM.

Every sum is of integers, so that no result depends on the chunks.
"""

from dataclasses import dataclass

import dask.array as da
import numpy as np
import pandas as pd

from rasterseg.chunked.execute import stream
from rasterseg.chunked.halo import map_tiles
from rasterseg.chunked.windows import rechunked
from rasterseg.glaciers.divides import CoverRuns
from rasterseg.raster.geodesy import lon_lat
from rasterseg.raster.window import Window
from rasterseg.zonal.run_length import position

BAND_METRES = 50
_LOWEST, _HIGHEST = -1000, 9900  # beyond these, numbers mark voids
_BINS = 2**15  # of half a metre, from _LOWEST
_WEIGHT = 256  # of a pixel of its zone's mean area
_FIXED = 10_000  # units per 1 in sums
_POSITIONS = 2**41
_SUMS = ("all", "height", "z", "slopes", "slope", "east", "north", "rated", "confidence")


def terrain_of(
    ground: CoverRuns,
    zone: np.ndarray,
    steps: np.ndarray,
    heights: da.Array,
    confidence: da.Array | None = None,
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """RGI's terrain attributes of zones from 1, and each one's share in each 50 m band.

    `steps` are the `pixel_steps` in each zone. Voids are left out, and `dem_share` tells how much
    is left. The bands are columns, headed by their middle.
    """
    runs, count = ground.runs, len(steps)
    pixels = np.bincount(zone, runs.lengths, count + 1)
    mean_km2 = np.bincount(zone, ground.km2, count + 1) / pixels.clip(1)
    relative = np.divide(ground.pixel_km2, mean_km2[zone], np.zeros(len(zone)), where=zone > 0)
    weights = np.rint(_WEIGHT * relative).astype(np.int32)
    chunks = heights.chunks[1:]
    arrays = [runs.holding(values).raster(chunks) for values in (zone.astype(np.int32), weights)]
    arrays += [heights, *([] if confidence is None else [rechunked(confidence, chunks)])]
    tile = _Tile(runs.shape, np.linalg.inv(steps).astype(np.float32), pixels[1:])
    sums = np.zeros((len(_SUMS), count), np.int64)
    lowest, highest = np.full(count, np.iinfo(np.int64).max), np.full(count, np.nan)
    summaries, unfinished = [], []

    def receive(_: object, result: tuple | None) -> None:
        if result is not None:
            zones, tile_sums, low, high, summary, histogram = result
            sums[:, zones] += tile_sums
            lowest[zones] = np.minimum(lowest[zones], low)
            highest[zones] = np.fmax(highest[zones], high)
            summaries.append(summary)
            unfinished.append(histogram)

    stream(map_tiles(tile, arrays, 1, name="terrain"), receive, title="Elevations")
    summaries.append(_summary(*np.hstack([np.empty((2, 0), np.int64), *unfinished])))
    medians, bands = (pd.concat(part).sort_index() for part in zip(*summaries, strict=True))
    total = pd.DataFrame(sums.T.astype(float), columns=_SUMS)
    known = total["height"] > 0
    level, place = np.divmod(np.where(known, lowest, 0), _POSITIONS)
    longitudes, latitudes = lon_lat(ground.grid, *np.add(runs.locate(place), 0.5))
    facing = (total["east"] != 0) | (total["north"] != 0)
    aspect = (np.degrees(np.arctan2(total["east"], total["north"])).round(1) % 360).where(facing)
    table = pd.DataFrame(
        {
            "termlon": np.where(known, longitudes.round(6), np.nan),
            "termlat": np.where(known, latitudes.round(6), np.nan),
            "zmin_m": np.where(known, level / 100 + _LOWEST, np.nan).round(1),
            "zmax_m": highest.round(1),
            "zmed_m": medians.reindex(total.index),
            "zmean_m": (total["z"] / total["height"] / 100 + _LOWEST).round(1),
            "slope_deg": (total["slope"] / total["slopes"] / _FIXED).round(2),
            "aspect_deg": aspect,
            "aspect_sec": ((aspect + 22.5) % 360 // 45 + 1).fillna(9).astype(int),
            "dem_share": (total["height"] / total["all"]).round(4),
        }
    )
    if confidence is not None:
        table["confidence"] = (total["confidence"] / total["rated"] / _FIXED).round(4)
    return table, _shares(bands, count)


def thousandths(shares: pd.DataFrame) -> pd.DataFrame:
    """RGI's hypsometry: integers that add up to 1000, by largest remainder. Empty without a DEM."""
    exact = 1000 * shares.to_numpy()
    whole = np.floor(exact)
    rank = np.argsort(np.argsort(whole - exact, axis=1, kind="stable"), axis=1)
    whole += rank < (1000 - whole.sum(axis=1, keepdims=True))
    return pd.DataFrame(whole, shares.index, shares.columns).astype("Int16")


@dataclass(frozen=True, eq=False)
class _Tile:
    shape: tuple[int, int]
    per_metre: np.ndarray  # of each zone: (columns, rows) by (east, north)
    pixels: np.ndarray  # of each zone, in the whole raster

    def __call__(
        self,
        core: Window,
        tile: Window,
        zone: np.ndarray,
        weight: np.ndarray,
        heights: np.ndarray,
        confidence: np.ndarray | None = None,
    ) -> tuple | None:
        inner = core.within(tile)
        inside = zone[inner] > 0
        if not inside.any():
            return None
        owner, weight = zone[inner][inside] - 1, weight[inner][inside].astype(np.int64)
        # Pixels come in runs of one zone, which are far cheaper to gather than pixels.
        firsts = np.flatnonzero(np.diff(owner, prepend=-1))
        zones, which = np.unique(owner[firsts], return_inverse=True)

        def gathered(ufunc: np.ufunc, values: np.ndarray, start: float) -> np.ndarray:
            out = np.full(len(zones), start, values.dtype)
            ufunc.at(out, which, ufunc.reduceat(values, firsts))
            return out

        framed = np.full(core.grown(1).shape, np.nan, np.float32)
        framed[tile.within(core.grown(1))] = _on_land(heights[0])
        z = framed[1:-1, 1:-1][inside]
        across = (framed[1:-1, 2:][inside] - framed[1:-1, :-2][inside]) / 2
        down = (framed[2:, 1:-1][inside] - framed[:-2, 1:-1][inside]) / 2
        east, north = (
            across * self.per_metre[:, 0, axis][owner] + down * self.per_metre[:, 1, axis][owner]
            for axis in (0, 1)
        )
        rise = np.sqrt(east**2 + north**2)
        downhill = -_FIXED / np.maximum(rise, np.float32(1e-9))
        known, level = z == z, _whole((z.astype(float) - _LOWEST) * 100)
        slope = _whole(np.degrees(np.arctan(rise.astype(float))) * _FIXED)
        terms = [1, known, level, rise == rise, slope]
        terms += [_whole(east * downhill), _whole(north * downhill), 0, 0]
        if confidence is not None:
            rating = confidence[0][inner][inside]
            terms[-2:] = rating == rating, _whole(rating * _FIXED)
        sums = np.stack([gathered(np.add, weight * term, 0) for term in terms])

        rows, columns = np.nonzero(inside)
        places = level * _POSITIONS + position(self.shape, rows + core.top, columns + core.left)
        last = np.iinfo(np.int64).max
        lowest = gathered(np.minimum, np.where(known, places, last), last)
        histogram = _histogram((owner.astype(np.int64) * _BINS + level // 50)[known], weight[known])
        # Only zones that go on in another tile keep their fine histogram.
        complete = gathered(np.add, np.ones(len(z), np.int32), 0) == self.pixels[zones]
        done = complete[np.searchsorted(zones, histogram[0] // _BINS)]
        highest = gathered(np.fmax, z, np.nan)
        return zones, sums, lowest, highest, _summary(*histogram[:, done]), histogram[:, ~done]


def _on_land(heights: np.ndarray) -> np.ndarray:
    return np.where((heights > _LOWEST) & (heights < _HIGHEST), heights, np.float32("nan"))


def _whole(values: np.ndarray) -> np.ndarray:
    return np.rint(np.where(values == values, values, 0)).astype(np.int64)


def _histogram(keys: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Sorted keys, and the weight of each, as two rows."""
    order = np.argsort(keys)
    keys = keys[order]
    firsts = np.flatnonzero(np.diff(keys, prepend=-1))
    return np.stack([keys[firsts], np.add.reduceat(weights[order], firsts)])


def _summary(keys: np.ndarray, weights: np.ndarray) -> tuple[pd.Series, pd.Series]:
    """From whole zones' fine bins: each zone's median to the metre, and the weight of each band."""
    keys, weights = _histogram(keys, weights)
    zones, bins = np.divmod(keys, _BINS)
    firsts = np.flatnonzero(np.diff(zones, prepend=-1))
    running = np.cumsum(weights)
    halfway = (running - weights)[firsts] + np.add.reduceat(weights, firsts) / 2
    medians = (bins[np.searchsorted(running, halfway)] + 1) // 2 + float(_LOWEST)
    bands, band_weights = _histogram(zones * _BINS + bins // (2 * BAND_METRES), weights)
    return pd.Series(medians, zones[firsts]), pd.Series(band_weights, bands)


def _shares(weights: pd.Series, count: int) -> pd.DataFrame:
    zones, bands = np.divmod(weights.index.to_numpy(np.int64), _BINS)
    span = np.arange(bands.min(), bands.max() + 1) if len(bands) else np.arange(0)
    table = np.zeros((count, len(span)))
    table[zones, np.searchsorted(span, bands)] = weights
    frame = pd.DataFrame(table, columns=span * BAND_METRES + _LOWEST + BAND_METRES // 2)
    return frame.div(frame.sum(axis=1), axis=0)
