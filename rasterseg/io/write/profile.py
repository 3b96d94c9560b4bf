"""What an output raster says about itself, whatever its format."""

from dataclasses import dataclass

import numpy as np

from rasterseg.raster.grid import Grid
from rasterseg.raster.legend import Legend


@dataclass(frozen=True)
class Profile:
    """Everything but the pixels."""

    grid: Grid
    dtype: np.dtype
    nodata: float | None
    bands: tuple[str, ...]  # one description per band
    tags: dict[str, str]
    classes: Legend = ()  # with colours; empty unless the pixels are class values
