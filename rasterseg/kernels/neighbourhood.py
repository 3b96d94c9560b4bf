"""Weighted means and deviations on a coarse grid, and their way back to pixels.

Every sum has a fixed order that follows global positions, so no result depends on the window.
"""

import numpy as np

from rasterseg.kernels.compile import helper, kernel


@kernel
def local_moments(
    plane: np.ndarray,
    corner: tuple[int, int],
    factor: int,
    down: np.ndarray,
    across: np.ndarray,
    mean: np.ndarray,
    deviation: np.ndarray,
) -> None:
    """Fill `mean` and `deviation` (y, x), whose cells are `factor` pixels wide, from `plane`.

    A result weighs the pixels of the cells round it by `down` times `across`. `corner` is the
    pixel of `plane` at which the first of these cells starts. Pixels that are NaN or off the
    plane have no weight, and a result without any is NaN.
    """
    height, width = mean.shape
    cells = width + len(across) - 1
    left = min(max(corner[1], 0), plane.shape[1])
    right = max(min(corner[1] + cells * factor, plane.shape[1]), left)
    skipped = max(left - corner[1], 0)
    # Float64, because the variance is a small difference of large sums.
    columns = np.zeros((3, cells * factor))
    # The rows of cells under the filter, in a ring.
    ring = np.zeros((len(down), 3, cells))
    line, sums = np.empty((3, cells)), np.empty((3, width))
    for i in range(height + len(down) - 1):
        block = ring[i % len(down)]
        strip = block if factor == 1 else columns
        strip[:] = 0
        top = corner[0] + i * factor
        for y in range(max(top, 0), min(top + factor, plane.shape[0])):
            _gather(
                plane[y, left:right], strip[0, skipped:], strip[1, skipped:], strip[2, skipped:]
            )
        if factor > 1:
            for moment in range(3):
                _fold(columns[moment], factor, block[moment])
        row = i - len(down) + 1
        if row < 0:
            continue
        line[:], sums[:] = 0, 0
        for moment in range(3):
            for tap in range(len(down)):
                _add(line[moment], down[tap], ring[(row + tap) % len(down), moment])
            for tap in range(len(across)):
                _add(sums[moment], across[tap], line[moment, tap:])
        _finish(sums[0], sums[1], sums[2], mean[row], deviation[row])


@helper
def _gather(values: np.ndarray, count: np.ndarray, total: np.ndarray, squares: np.ndarray) -> None:
    for x in range(len(values)):
        seen = not np.isnan(values[x])
        value = np.float64(values[x]) if seen else 0.0
        count[x] += 1.0 if seen else 0.0
        total[x] += value
        squares[x] += value * value


@helper
def _fold(values: np.ndarray, factor: int, out: np.ndarray) -> None:
    if factor == 2:  # The commonest, and with a constant it is vectorised.
        for x in range(len(out)):
            out[x] = values[2 * x] + values[2 * x + 1]
        return
    for x in range(len(out)):
        total = 0.0
        for u in range(factor):
            total += values[np.uint64(x * factor + u)]
        out[x] = total


@helper
def _add(out: np.ndarray, weight: float, values: np.ndarray) -> None:
    for x in range(len(out)):
        out[x] += weight * values[x]


@helper
def _finish(
    count: np.ndarray,
    total: np.ndarray,
    squares: np.ndarray,
    mean: np.ndarray,
    deviation: np.ndarray,
) -> None:
    for x in range(len(mean)):
        share = 1 / count[x]
        centre = total[x] * share
        variance = np.float32(squares[x] * share - centre * centre)
        mean[x] = centre
        deviation[x] = np.float32(0) if variance < 0 else np.sqrt(variance)


@kernel
def enlarge(
    coarse: np.ndarray,
    factor: int,
    corner: tuple[int, int],
    mask: np.ndarray,
    mask_corner: tuple[int, int],
    out: np.ndarray,
) -> None:
    """Interpolate `coarse` bilinearly into `out`, which is NaN where `mask` is NaN.

    `out` starts at the pixel `corner` from the start of `coarse`, and at `mask_corner` in `mask`.
    """
    height, width = out.shape
    before, share = np.empty(width, np.uint32), np.empty(width, np.float32)
    for x in range(width):
        before[x], share[x] = _between(x + corner[1], factor)
    upper, lower = np.empty(width, np.float32), np.empty(width, np.float32)
    current = -2
    for y in range(height):
        i, down = _between(y + corner[0], factor)
        if i != current:
            if i == current + 1:
                upper, lower = lower, upper
            else:
                _stretch(coarse[i], before, share, upper)
            _stretch(coarse[i + 1], before, share, lower)
            current = i
        seen = mask[y + mask_corner[0], mask_corner[1] :]
        row = out[y]
        for x in range(width):
            value = upper[x] + (lower[x] - upper[x]) * down
            row[x] = np.float32(np.nan) if np.isnan(seen[x]) else value


@helper
def _between(pixel: int, factor: int) -> tuple[int, np.float32]:
    """The cell whose centre precedes the pixel's, and how far the pixel lies towards the next."""
    cell, rest = divmod(2 * pixel + 1 - factor, 2 * factor)
    return cell, np.float32(rest / (2 * factor))


@helper
def _stretch(cells: np.ndarray, before: np.ndarray, share: np.ndarray, out: np.ndarray) -> None:
    following = cells[1:]
    for x in range(len(out)):
        out[x] = cells[before[x]] + (following[before[x]] - cells[before[x]]) * share[x]
