"""Where the pixels of a raster lie."""

from dataclasses import dataclass
from functools import lru_cache
from itertools import product
from typing import Any

import numpy as np
from affine import Affine
from rasterio.crs import CRS

from rasterseg.raster.window import Window

EARTH_RADIUS = 6_371_008.8
# UTM and national grids are within this of true scale, and their users expect 900 m² of a 30 m
# pixel. Mercator grids are not.
TOLERATED_DISTORTION = 0.005
# In pixels. Programs round the same grid's origin differently, by far less than this.
_ALIGNED = 1e-3


@dataclass(frozen=True)
class Grid:
    """A shape (rows, columns), the transform of pixel corners, and a CRS if there is one."""

    shape: tuple[int, int]
    transform: Affine
    crs: CRS | None

    @property
    def georeferenced(self) -> bool:
        return self.crs is not None or not self.transform.is_identity

    @property
    def on_earth(self) -> bool:
        return self.crs is not None and (self.crs.is_projected or self.crs.is_geographic)

    @property
    def pixel_metres(self) -> float:
        """The nominal side of a pixel, taken in the middle of the grid."""
        area = abs(self.transform.determinant)
        if self.crs is None:
            return area**0.5
        unit = self.crs.units_factor[1]
        if not self.crs.is_geographic:
            return area**0.5 * unit
        return float(abs(area * np.cos(self.centre[1] * unit)) ** 0.5 * unit * EARTH_RADIUS)

    @property
    def centre(self) -> tuple[float, float]:
        return self.transform @ (self.shape[1] / 2, self.shape[0] / 2)

    @property
    def place(self) -> str:
        return describe_place(self.centre, self.crs)

    @property
    def flips(self) -> tuple[int, ...]:
        """The axes to reverse so that rows run south (-2) and columns east (-1)."""
        backwards = {-2: self.transform.e > 0, -1: self.transform.a < 0}
        return tuple(axis for axis in backwards if backwards[axis] and self.georeferenced)

    @property
    def north_up(self) -> Grid:
        return self.flipped(self.flips)

    def flipped(self, axes: tuple[int, ...]) -> Grid:
        """The same pixels, stored in reverse along those axes."""
        if not axes:
            return self
        down, top = (-1, self.shape[0]) if -2 in axes else (1, 0)
        across, left = (-1, self.shape[1]) if -1 in axes else (1, 0)
        mirror = Affine(across, 0, left, 0, down, top)
        return Grid(self.shape, self.transform @ mirror, self.crs)

    def coordinates(self, rows: Any, columns: Any) -> tuple[Any, Any]:
        """The x and y of positions, which may be arrays."""
        return self.transform @ (columns, rows)

    def part(self, window: Window) -> Grid:
        """The grid of a window."""
        shift = Affine.translation(window.left, window.top)
        return Grid(window.shape, self.transform @ shift, self.crs)

    def offset_in(self, other: Grid) -> tuple[int, int] | None:
        """The row and column of our first pixel in `other`, if the grids' pixels coincide."""
        if self.crs is not None and other.crs is not None and self.crs != other.crs:
            return None
        corners = np.array([[0, self.shape[0], 0], [0, 0, self.shape[1]]])
        shifts = np.array(self.locate_in(other, *corners)) - corners
        whole = np.round(shifts[:, :1])
        if np.abs(shifts - whole).max() > _ALIGNED:
            return None
        return int(whole[0, 0]), int(whole[1, 0])

    def locate_in(self, other: Grid, rows: Any, columns: Any) -> tuple[np.ndarray, np.ndarray]:
        """Positions on this grid as rows and columns of `other`; NaN where there are none."""
        x, y = self.coordinates(rows, columns)
        columns, rows = ~other.transform @ tuple(other.project(x, y, self.crs))
        return rows, columns

    def project(self, x: Any, y: Any, crs: CRS | None) -> tuple[np.ndarray, np.ndarray]:
        """Coordinates in `crs` as coordinates in ours. A missing CRS is taken to be the other."""
        if crs is not None and self.crs is not None and crs != self.crs:
            x, y = _transformer(crs.to_wkt(), self.crs.to_wkt()).transform(x, y)
            known = np.isfinite(x) & np.isfinite(y)
            x, y = np.where(known, x, np.nan), np.where(known, y, np.nan)
        if self.crs is not None and self.crs.is_geographic and self.crs.units_factor[0] == "degree":
            # Some grids run from 0 to 360, or across the antimeridian.
            x = x - 360 * np.round((x - self.centre[0]) / 360)
        return x, y

    def overlaps(self, other: Grid) -> bool:
        """Whether the grids overlap anywhere."""
        for one, two in ((self, other), (other, self)):
            samples = (np.linspace(0.5, length - 0.5, 33) for length in one.shape)
            rows, columns = one.locate_in(two, *np.meshgrid(*samples))
            if np.any(
                (rows > 0) & (rows < two.shape[0]) & (columns > 0) & (columns < two.shape[1])
            ):
                return True
        return False

    def window_of(self, bounds: tuple[float, float, float, float]) -> Window:
        """The pixels that touch (left, bottom, right, top), given in the grid's CRS."""
        columns, rows = ~self.transform @ tuple(np.meshgrid(bounds[::2], bounds[1::2]))
        top, left = (int(np.floor(axis.min() + _ALIGNED)) for axis in (rows, columns))
        bottom, right = (int(np.ceil(axis.max() - _ALIGNED)) for axis in (rows, columns))
        return Window(top, bottom, left, right) & Window.of(self.shape)


def describe_place(point: Any, crs: CRS | None) -> str:
    """For messages."""
    system = "no CRS" if crs is None else crs.to_string()[:30]
    return f"around {point[0]:.7g}, {point[1]:.7g} in {system}"


def sample_windows(shape: tuple[int, ...], side: int, per_axis: int) -> list[Window]:
    """Small windows spread evenly from corner to corner, whatever the chunks."""
    starts = []
    for length in shape[-2:]:
        count = min(per_axis, -(-length // side))
        starts.append(np.linspace(0, max(0, length - side), count, dtype=int).tolist())
    return [Window(y, y + side, x, x + side) & Window.of(shape) for y, x in product(*starts)]


@lru_cache(maxsize=32)
def _transformer(source: str, target: str) -> Any:
    from pyproj import Transformer

    return Transformer.from_crs(source, target, always_xy=True)
