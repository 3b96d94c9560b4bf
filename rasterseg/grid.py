"""Where the pixels of a raster lie."""

from dataclasses import dataclass

from affine import Affine
from rasterio.crs import CRS


@dataclass(frozen=True)
class Grid:
    """A shape (rows, columns), the transform of pixel corners, and a CRS if there is one."""

    shape: tuple[int, int]
    transform: Affine
    crs: CRS | None
