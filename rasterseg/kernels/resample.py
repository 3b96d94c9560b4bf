"""Resampling, and halving for overviews. Each pixel depends on its global position alone."""

import numpy as np

from rasterseg.kernels.compile import helper, kernel

# Keeps a centre that lies on a source pixel's edge on one side of it, whatever the rounding.
_NUDGE = 1e-7


@kernel
def resample(
    source: np.ndarray,
    source_corner: tuple[int, int],
    nodes: np.ndarray,
    step: int,
    corner: tuple[int, int],
    radius: tuple[float, float],
    out: np.ndarray,
) -> None:
    """Fill `out` (band, y, x) from `source` with a tent filter, or the nearest pixel at radius 0.

    `nodes` is (2, y, x): the source row and column of every `step`-th target pixel's centre, with
    `out` starting at `corner` from the first. A pixel is NaN where the source pixel under it is;
    other missing neighbours are left out of the mean.
    """
    bands, height, width = source.shape
    count = out.shape[2]
    # At radius 1 a plain interpolation serves all but the pixels beside a gap, and is far quicker.
    bilinear = radius[0] == 1 and radius[1] == 1 and min(height, width) > 1
    # On parallel grids, all rows of `out` between two of `source` share their work along x.
    parallel = _is_parallel(nodes)
    places, shares = np.empty((2, count)), np.empty((2, count))
    before = np.empty((2, count), np.uint32)
    pairs, paired = np.empty((bands, 2, count)), -1
    for y in range(out.shape[1]):
        i, down = divmod(y + corner[0], step)
        for axis in range(1 if parallel and y else 2):
            length = 1 if parallel and axis == 0 else count
            _locate(nodes[axis], i, down, corner[1], step, places[axis, :length])
            _split(
                places[axis, :length],
                source_corner[axis],
                source.shape[1 + axis],
                before[axis],
                shares[axis],
            )
        for band in range(bands):
            plane, row, upper, lower = source[band], out[band, y], pairs[band, 0], pairs[band, 1]
            if not bilinear:
                row[:] = np.nan
            elif parallel:
                if before[0, 0] != paired:
                    _along(plane[before[0, 0]], before[1], shares[1], upper)
                    _along(plane[before[0, 0] + 1], before[1], shares[1], lower)
                share = shares[0, 0]
                for x in range(count):
                    row[x] = _mix(upper[x], lower[x], share)
            else:
                _anywhere(plane, before, shares, row)
            if _has_gaps(row):
                _filter_gaps(plane, source_corner, places, parallel, radius, row)
        paired = before[0, 0]


@helper
def _is_parallel(nodes: np.ndarray) -> bool:
    for i in range(nodes.shape[1]):
        for j in range(nodes.shape[2]):
            if nodes[0, i, j] != nodes[0, i, 0] or nodes[1, i, j] != nodes[1, 0, j]:
                return False
    return True


@helper
def _mix(first: float, second: float, share: float) -> float:
    return np.float64(first) + (np.float64(second) - first) * share


@helper
def _locate(nodes: np.ndarray, i: int, down: int, left: int, step: int, out: np.ndarray) -> None:
    """One source coordinate for a row of pixels, from the nodes round them."""
    for j in range(left // step, (left + len(out) - 1) // step + 1):
        first = _mix(nodes[i, j], nodes[i + 1, j], down / step)
        second = _mix(nodes[i, j + 1], nodes[i + 1, j + 1], down / step)
        start = j * step - left
        part, skipped = out[max(start, 0) : start + step], max(-start, 0)
        for x in range(len(part)):
            part[x] = _mix(first, second, (x + skipped) / step)


@helper
def _split(
    places: np.ndarray, origin: int, length: int, before: np.ndarray, shares: np.ndarray
) -> None:
    """The source pixel before each place, and the share of the next: NaN if either is absent."""
    for x in range(len(places)):
        whole = np.floor(places[x] - 0.5)
        inside = (whole >= origin) & (whole < origin + length - 1)
        before[x] = whole - origin if inside else 0.0
        shares[x] = places[x] - 0.5 - whole if inside else np.nan


@helper
def _along(values: np.ndarray, before: np.ndarray, shares: np.ndarray, out: np.ndarray) -> None:
    following = values[1:]
    for x in range(len(out)):
        out[x] = _mix(values[before[x]], following[before[x]], shares[x])


@helper
def _anywhere(plane: np.ndarray, before: np.ndarray, shares: np.ndarray, out: np.ndarray) -> None:
    one = np.uint32(1)
    for x in range(len(out)):
        v, u = before[0, x], before[1, x]
        upper = _mix(plane[v, u], plane[v, u + one], shares[1, x])
        lower = _mix(plane[v + one, u], plane[v + one, u + one], shares[1, x])
        out[x] = _mix(upper, lower, shares[0, x])


@helper
def _has_gaps(values: np.ndarray) -> bool:
    gaps = 0
    for x in range(len(values)):
        gaps += np.isnan(values[x])
    return gaps > 0


@helper
def _filter_gaps(
    plane: np.ndarray,
    origin: tuple[int, int],
    places: np.ndarray,
    parallel: bool,
    radius: tuple[float, float],
    out: np.ndarray,
) -> None:
    """Apply the whole filter where `out` is NaN."""
    height, width = plane.shape
    for x in range(len(out)):
        row = places[0, 0 if parallel else x]
        column = places[1, x]
        under_y = np.floor(row + _NUDGE) - origin[0]
        under_x = np.floor(column + _NUDGE) - origin[1]
        if not (np.isnan(out[x]) and 0 <= under_y < height and 0 <= under_x < width):
            continue
        value = plane[int(under_y), int(under_x)]
        if radius[0] == 0 or np.isnan(value):
            out[x] = value
            continue
        row, column = row - 0.5, column - 0.5
        top = max(int(np.floor(row - radius[0])) + 1 - origin[0], 0)
        bottom = min(int(np.ceil(row + radius[0])) - origin[0], height)
        left = max(int(np.floor(column - radius[1])) + 1 - origin[1], 0)
        right = min(int(np.ceil(column + radius[1])) - origin[1], width)
        total = weights = 0.0
        for v in range(top, bottom):
            weight_y = radius[0] - abs(v + origin[0] - row)
            for u in range(left, right):
                value = plane[v, u]
                if not np.isnan(value):
                    weight = weight_y * (radius[1] - abs(u + origin[1] - column))
                    total += weight * value
                    weights += weight
        out[x] = total / weights


@kernel
def halve_by_mode(block: np.ndarray, nodata: int, masked: bool, out: np.ndarray) -> None:
    """The commonest value of each 2 x 2 square, the first among equals.

    Height and width are even. If `masked`, `nodata` wins only where it is alone.
    """
    for layer in range(out.shape[0]):
        for y in range(out.shape[1]):
            upper, lower, row = block[layer, 2 * y], block[layer, 2 * y + 1], out[layer, y]
            for x in range(out.shape[2]):
                a, b, c, d = upper[2 * x], upper[2 * x + 1], lower[2 * x], lower[2 * x + 1]
                has_a = (a != nodata) | (not masked)
                has_b = (b != nodata) | (not masked)
                has_c = (c != nodata) | (not masked)
                best = c if has_c else d
                best = b if has_b else best
                best = a if has_a else best
                best = c if has_c & (c == d) else best
                best = b if has_b & ((b == c) | (b == d)) else best
                row[x] = a if has_a & ((a == b) | (a == c) | (a == d)) else best


@kernel
def halve_by_mean(block: np.ndarray, out: np.ndarray) -> None:
    """The mean of the values in each 2 x 2 square that are not NaN, or NaN."""
    zero, one = np.float32(0), np.float32(1)
    for layer in range(out.shape[0]):
        for y in range(out.shape[1]):
            upper, lower, row = block[layer, 2 * y], block[layer, 2 * y + 1], out[layer, y]
            for x in range(out.shape[2]):
                total, count = zero, zero
                for value in (upper[2 * x], upper[2 * x + 1], lower[2 * x], lower[2 * x + 1]):
                    total += value if value == value else zero
                    count += one if value == value else zero
                row[x] = total / count if count else np.float32(np.nan)
