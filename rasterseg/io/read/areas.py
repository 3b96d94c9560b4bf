"""Which areas of one value are fill, in a raster that also has measurements of that value."""

import numpy as np

from rasterseg.io.sources import without_grid_warnings

_LEAST_RIM = 100  # pixels. A shorter one proves little.


def beside(values: np.ndarray) -> np.ndarray:
    """The largest of each pixel's four neighbours."""
    result = np.zeros_like(values)
    for to, of in ((result, values), (result.swapaxes(-1, -2), values.swapaxes(-1, -2))):
        np.maximum(to[..., 1:], of[..., :-1], out=to[..., 1:])
        np.maximum(to[..., :-1], of[..., 1:], out=to[..., :-1])
    return result


def _rims(held: np.ndarray, others: np.ndarray, *kinds: np.ndarray) -> list[np.ndarray]:
    """The areas by number, and for each the share of every kind on its rim; NaN if it is short."""
    from scipy import ndimage

    areas, count = ndimage.label(held)
    neighbour = beside(areas)
    rim = others & (neighbour > 0)
    length = np.bincount(neighbour[rim], minlength=count + 1)
    length = np.where(length < _LEAST_RIM, np.nan, length)
    return [areas, *(np.bincount(neighbour[rim], kind[rim], count + 1) / length for kind in kinds)]


def cut_areas(
    held: np.ndarray, others: np.ndarray, close: np.ndarray, most: float, at_edges: bool
) -> np.ndarray:
    """Those with under a share `most` of close pixels beside them, and perhaps the outer ones."""
    areas, shares = _rims(held, others, close)
    chosen = shares < most
    if at_edges:
        chosen[np.r_[areas[0], areas[-1], areas[:, 0], areas[:, -1]]] = True
    return chosen[areas] & held


def collar(held: np.ndarray, others: np.ndarray) -> np.ndarray:
    """What lies outside the convex hull of the other pixels, if those run along its sides."""
    import shapely
    from rasterio.features import rasterize

    rows = np.flatnonzero(others.any(axis=1))
    ends = others[rows].argmax(axis=1), held.shape[1] - 1 - others[rows, ::-1].argmax(axis=1)
    points = np.column_stack([np.concatenate(ends), np.tile(rows, 2)]) + 0.5
    hull = shapely.multipoints(points).convex_hull.buffer(0.01)
    with without_grid_warnings():
        inside = rasterize([hull], held.shape, dtype="uint8") > 0
    sides = others[beside(~inside) & inside]
    return held & ~inside & (sides.size >= _LEAST_RIM and sides.mean() > 0.4)


def missing_tiles(heights: np.ndarray, shore: float, cliff: float) -> np.ndarray:
    """The zeros of a DEM that are no sea: without a shore, or walled in."""
    zeros, walls = heights == 0, heights > cliff
    areas, low, high = _rims(zeros, heights > 0, heights <= shore, walls)
    missing = (low < 0.1)[areas] & zeros
    for area in np.flatnonzero((low >= 0.1) & (high > 0.1)):
        # A tile that opens on the sea reaches as far as its walls do.
        own = areas == area
        rows, columns = np.nonzero(beside(own) & walls)
        spans = (slice(a.min(), a.max() + 1) if np.ptp(a) else slice(None) for a in (rows, columns))
        box = tuple(spans)
        missing[box] |= own[box]
    return missing
