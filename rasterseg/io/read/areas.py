"""Which areas of one value are fill, in a raster that also has measurements of that value."""

import numpy as np

from rasterseg.io.sources import without_grid_warnings

_LEAST_RIM = 100  # pixels. A shorter one proves little.
_ALONG = 48  # pixels to either side, along which a straight edge keeps its direction


def beside(values: np.ndarray) -> np.ndarray:
    """The largest of each pixel's four neighbours."""
    result = np.zeros_like(values)
    for to, of in ((result, values), (result.swapaxes(-1, -2), values.swapaxes(-1, -2))):
        np.maximum(to[..., 1:], of[..., :-1], out=to[..., 1:])
        np.maximum(to[..., :-1], of[..., 1:], out=to[..., :-1])
    return result


def is_straight(held: np.ndarray, rim: np.ndarray) -> bool:
    """Whether most of a rim runs straight, as with tiles and stripes. Both are (window, y, x)."""
    from scipy.ndimage import gaussian_filter

    reach = min(_ALONG, max(held.shape[1:]) // 10)
    places = np.argwhere(rim)
    votes = []
    for i, y, x in places[:: len(places) // 40 + 1]:
        near = held[i, max(0, y - reach) : y + reach + 1, max(0, x - reach) : x + reach + 1]
        down, across = (gaussian_filter(1.0 * near, 1.5, order) for order in ((1, 0), (0, 1)))
        # Squared, opposite directions are the same. They add up only if all are parallel.
        directions = (across + 1j * down) ** 2
        votes.append(abs(directions.sum()) > 0.96 * np.abs(directions).sum())
    return 2 * sum(votes) > len(votes)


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
    """The zeros of a DEM that are no sea: walled in, or with straight edges and no shore."""
    from scipy.ndimage import find_objects

    zeros, land, walls = heights == 0, heights > 0, heights > cliff
    areas, low, high, higher = _rims(zeros, land, heights <= shore, walls, heights > 2 * cliff)
    is_void = higher > 0.9  # No coast is so high all along.
    boxes = find_objects(areas)
    for area in np.flatnonzero((low < 0.1) & ~is_void):
        box = tuple(slice(max(0, s.start - _ALONG), s.stop + _ALONG) for s in boxes[area - 1])
        own = areas[box][None] == area
        is_void[area] = is_straight(own, beside(own) & land[box])
    missing = is_void[areas] & zeros
    for area in np.flatnonzero((low >= 0.1) & (high > 0.1)):
        # A tile that opens on the sea reaches as far as its walls do.
        own = areas == area
        rows, columns = np.nonzero(rim := beside(own) & walls)
        if not is_straight(own[None], rim[None]):
            continue
        spans = (slice(a.min(), a.max() + 1) if np.ptp(a) else slice(None) for a in (rows, columns))
        box = tuple(spans)
        missing[box] |= own[box]
    return missing
