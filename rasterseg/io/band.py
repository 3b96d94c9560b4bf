"""One record per band of a file: where it is, and how its numbers become values."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np

from rasterseg.errors import InputError
from rasterseg.raster.grid import Grid

MAX_BANDS = 512
MAX_SIDE = 1_000_000
MAX_PIXELS = 10**11


@dataclass(frozen=True)
class Band:
    """A band of a file. Its value is `convert(number * scale + offset)`, before any resampling."""

    path: str
    index: int  # from 1
    grid: Grid
    dtype: str
    name: str | None = None
    nodata: float | None = None
    nan_declared: bool = False  # NaN is always missing, but this file says so
    valid: tuple[float, float] | None = None  # numbers outside this closed range are missing
    scale: float = 1.0
    offset: float = 0.0
    convert: Callable[[np.ndarray], np.ndarray] | None = None  # per pixel; must pickle
    resampling: Literal["bilinear", "nearest"] = "bilinear"
    slope: bool = False  # gives the slope of the values, which are heights in metres
    derived: bool = False  # never makes a pixel observed
    alpha: int | None = None  # the index of a band that is 0 where this one is missing
    masked: bool = False  # the file has a mask of its own
    striped: bool = False
    variable: str | None = None  # in a Zarr store or an HDF4 file
    unit: str | None = None
    date: str | None = None  # the file's
    own_date: str | None = None  # where the band has one, as in a stack of dates
    stamp: tuple = ()  # changes when the file does

    @property
    def plain(self) -> bool:
        """Whether the stored numbers are the values, `nodata` apart."""
        changes = (self.valid, self.convert, self.slope, self.alpha, self.masked, self.offset)
        return self.scale == 1 and not any(changes)


def check_size(source: str, bands: int, shape: tuple[int, ...]) -> None:
    """Refuse a raster that is empty or past the limits."""
    if bands > MAX_BANDS:
        raise InputError(source, f"{bands} bands, above the limit of {MAX_BANDS}", "use fewer")
    if not bands or not min(shape):
        raise InputError(source, "is empty", "give at least one band and one pixel")
    if max(shape) > MAX_SIDE or shape[0] * shape[1] > MAX_PIXELS:
        raise InputError(
            source,
            f"{shape[0]:,} x {shape[1]:,} pixels, above the limit of {MAX_SIDE:,} a side and "
            f"{MAX_PIXELS:,} in all",
            "check its pixel size, or cut it into parts",
        )


def check_dtype(source: str, dtype: object) -> None:
    """Refuse values that are not real numbers."""
    if "complex" in str(dtype):
        raise InputError(source, "holds complex numbers", "convert them to amplitude or decibels")
    if np.dtype(str(dtype)).kind not in "buif":
        raise InputError(source, f"holds {dtype} values", "give numbers")
