"""Resample from one grid to another, with the same result for any window.

GDAL's warper approximates coordinates, and sizes its filter, anew for each window. Here both
follow from the two grids alone.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from rasterseg.raster.grid import Grid
from rasterseg.raster.window import Window

# Coordinates are exact at nodes this far apart. Between them, projections bend by about 0.1 m.
_NODE_METRES = 2000
_LARGEST_STEP = 32
_SOURCE_SIDE = 2048


@dataclass(frozen=True)
class Warp:
    """How the pixels of `target` draw on those of `source`."""

    source: Grid
    target: Grid
    step: int  # target pixels between nodes
    spread: tuple[float, float]  # source rows and columns per target pixel, at least 1

    @classmethod
    def between(cls, source: Grid, target: Grid) -> Warp:
        step = int(np.clip(_NODE_METRES / target.pixel_metres, 1, _LARGEST_STEP))
        rows, columns = np.meshgrid(*(np.linspace(0, length, 9) for length in target.shape))
        here, below, beside = (
            np.array(target.locate_in(source, rows + down, columns + across)).reshape(2, -1)
            for down, across in ((0, 0), (1, 0), (0, 1))
        )
        spans = np.hypot(below - here, beside - here)
        spans = spans[:, np.isfinite(spans).all(axis=0)]
        spread = np.median(spans, axis=1).round(3).clip(min=1) if spans.size else np.ones(2)
        return cls(source, target, step, (float(spread[0]), float(spread[1])))

    @property
    def side(self) -> int:
        """That of the largest target window whose source pixels are read at once."""
        return max(1, int(_SOURCE_SIDE / max(self.spread)))

    def footprint(self, window: Window) -> Window:
        """The source pixels that are nearest to those of a target window."""
        return self._footprint(self._nodes(window), 0)

    def fill(
        self, out: np.ndarray, window: Window, read: Callable[[Window], np.ndarray], nearest: bool
    ) -> None:
        """Fill (band, y, x) floats for a target window; `read` gives those of a source window."""
        from rasterseg.kernels.resample import resample

        radius = (0.0, 0.0) if nearest else self.spread
        for part in window.cells(self.side) if max(window.shape) > self.side else [window]:
            nodes = self._nodes(part)
            needed = self._footprint(nodes, max(radius))
            if 0 in needed.shape:
                out[part.within(window)] = np.nan
                continue
            values = np.empty((len(out), *part.shape), out.dtype) if part != window else out
            corner = part.top % self.step, part.left % self.step
            resample(
                read(needed), (needed.top, needed.left), nodes, self.step, corner, radius, values
            )
            if values is not out:
                out[part.within(window)] = values

    def _nodes(self, window: Window) -> np.ndarray:
        rows, columns = (
            np.arange(start // self.step, (stop - 1) // self.step + 2) * self.step + 0.5
            for start, stop in (window[:2], window[2:])
        )
        mesh = np.meshgrid(rows, columns, indexing="ij")
        return np.array(self.target.locate_in(self.source, *mesh))

    def _footprint(self, nodes: np.ndarray, radius: float) -> Window:
        known = nodes[:, np.isfinite(nodes).all(axis=0)]
        if not known.size:
            return Window(0, 0, 0, 0)
        (top, left) = known.min(axis=1)
        (bottom, right) = known.max(axis=1)
        hull = Window(int(top), int(bottom), int(left), int(right))
        return hull.grown(int(radius) + 3) & Window.of(self.source.shape)
