"""Resampling in which each pixel depends on its global position alone."""

import numpy as np

from rasterseg.kernels.compile import kernel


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
    # Keeps a centre that lies on a source pixel's edge on one side of it, whatever the rounding.
    nudge = 1e-7
    line = np.empty((2, nodes.shape[2]))
    for y in range(out.shape[1]):
        i, down = divmod(y + corner[0], step)
        for axis in range(2):
            for j in range(nodes.shape[2]):
                above = nodes[axis, i, j]
                line[axis, j] = above + (nodes[axis, i + 1, j] - above) * (down / step)
        j, across = divmod(corner[1], step)
        for x in range(out.shape[2]):
            share = across / step
            row = line[0, j] + (line[0, j + 1] - line[0, j]) * share
            column = line[1, j] + (line[1, j + 1] - line[1, j]) * share
            across += 1
            if across == step:
                j, across = j + 1, 0
            under_y = np.floor(row + nudge) - source_corner[0]
            under_x = np.floor(column + nudge) - source_corner[1]
            if not (0 <= under_y < height and 0 <= under_x < width):
                for band in range(bands):
                    out[band, y, x] = np.nan
                continue
            row, column = row - 0.5, column - 0.5
            top = max(int(np.floor(row - radius[0])) + 1 - source_corner[0], 0)
            bottom = min(int(np.ceil(row + radius[0])) - source_corner[0], height)
            left = max(int(np.floor(column - radius[1])) + 1 - source_corner[1], 0)
            right = min(int(np.ceil(column + radius[1])) - source_corner[1], width)
            for band in range(bands):
                value = source[band, int(under_y), int(under_x)]
                if radius[0] == 0 or np.isnan(value):
                    out[band, y, x] = value
                    continue
                total = weights = 0.0
                for v in range(top, bottom):
                    weight_y = radius[0] - abs(v + source_corner[0] - row)
                    for u in range(left, right):
                        value = source[band, v, u]
                        if not np.isnan(value):
                            weight = weight_y * (radius[1] - abs(u + source_corner[1] - column))
                            total += weight * value
                            weights += weight
                out[band, y, x] = total / weights
